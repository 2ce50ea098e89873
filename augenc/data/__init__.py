"""Samples, their labels and their splits, for any modality."""
