"""The one loop and its run folder."""
