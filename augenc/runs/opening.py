# MOVED
from augenc.runs.run import load as load
