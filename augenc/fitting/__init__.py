"""From an encoder and labels to a model: frozen features, estimators, their tuning, and training with labels."""
