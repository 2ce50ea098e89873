# MOVED
from augenc.objectives.losses import gather as gather
