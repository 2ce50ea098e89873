"""Files to clips, images and sensor windows."""
