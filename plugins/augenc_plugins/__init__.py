"""The built-in augmentations. Each module is an entry point and uses only the public names of augenc."""
