"""Items to bytes and back, exactly. No I/O and no threads."""
