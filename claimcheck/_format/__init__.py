"""What is stored and sent: tickets, blobs and their keys. No I/O."""
