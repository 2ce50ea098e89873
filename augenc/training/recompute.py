# MOVED
from augenc.training.patches import blocks_of as blocks_of
from augenc.training.patches import recomputing as recomputing
