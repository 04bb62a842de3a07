"""The rules of sending and consuming, which are the same on every broker."""
