"""Producers and consumers for brokers and task queues, one module each."""
