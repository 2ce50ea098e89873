"""Recordings of wearable sensors to windows."""
