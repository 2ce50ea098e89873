"""A trained encoder put to use."""
