"""From a message to the caller's items or body."""
