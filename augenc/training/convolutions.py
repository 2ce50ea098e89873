# MOVED
from augenc.training.patches import FEW_CHANNELS as FEW_CHANNELS
from augenc.training.patches import cpu_convolutions as cpu_convolutions
