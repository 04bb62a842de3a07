"""Apply each batch once, in the consumer's own database."""
