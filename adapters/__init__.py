"""Producers and consumers for brokers and task queues, one module each."""

from ._consumer import AsyncConsumer, Consumer
from ._delivery import Delivery, current_delivery
from ._producer import AsyncProducer, NotSent, Producer

__all__ = [
    "AsyncConsumer",
    "AsyncProducer",
    "Consumer",
    "Delivery",
    "NotSent",
    "Producer",
    "current_delivery",
]
