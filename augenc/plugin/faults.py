# MOVED
from augenc.plugin.registry import blaming as blaming
