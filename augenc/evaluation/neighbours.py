# MOVED
from augenc.fitting.estimators import neighbours as neighbours
from augenc.fitting.estimators import vote as vote
