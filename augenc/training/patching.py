# MOVED
from augenc.training.patches import patched as patched
