"""Lifecycle rules: reading them, and keeping ours in place."""
