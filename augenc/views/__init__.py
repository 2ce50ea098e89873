"""Draw parameters, then render them."""
