# MOVED
from augenc.objectives.paired import PREDICTOR_WIDTH as PREDICTOR_WIDTH
