"""Guessing: what the data holds, and the keys of `[data]` that follow from it."""
