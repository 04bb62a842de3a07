"""Moving blobs to and from a store, with retries, deadlines and bounded memory."""
