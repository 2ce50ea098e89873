"""Sound for augenc."""
