# MOVED
from augenc.training.patches import frozen_statistics as frozen_statistics
from augenc.training.patches import global_statistics as global_statistics
