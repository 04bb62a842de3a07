"""From the caller's items or body to a ticket."""
