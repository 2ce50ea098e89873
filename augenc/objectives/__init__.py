"""A batch to a loss."""
