# MOVED
from augenc.evaluation.predictions import classification_scores as classification_scores
