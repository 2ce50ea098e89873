"""Video files to clips."""
