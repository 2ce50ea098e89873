"""TOML files and overrides to frozen models."""
