"""Threads, waiting and retry delays. Knows nothing of payloads."""
