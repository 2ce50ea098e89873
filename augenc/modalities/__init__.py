"""The built-in kinds of data. Each arrives by entry point, like a plugin of your own."""
