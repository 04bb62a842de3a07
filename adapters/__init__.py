"""Producers and consumers for brokers and task queues, one module each.

The names here are those that all of them share, and the contract for an adapter of your own.
"""

from claimcheck._messaging.consumer import AsyncConsumer, Consumer
from claimcheck._messaging.contract import Incoming, NotSent, Outgoing, Publisher, Receiver
from claimcheck._messaging.delivery import Delivery, current_delivery
from claimcheck._messaging.options import ConsumerOptions, HandlerOptions
from claimcheck._messaging.outcome import StoppedShort
from claimcheck._messaging.producer import AsyncProducer, Producer

__all__ = [
    "AsyncConsumer",
    "AsyncProducer",
    "Consumer",
    "ConsumerOptions",
    "Delivery",
    "HandlerOptions",
    "Incoming",
    "NotSent",
    "Outgoing",
    "Producer",
    "Publisher",
    "Receiver",
    "StoppedShort",
    "current_delivery",
]
