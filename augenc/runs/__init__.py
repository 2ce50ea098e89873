"""A run on disk: opening, migrating and continuing it."""
