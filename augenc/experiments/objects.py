# MOVED
from augenc.experiments.runs import resolve_with as resolve_with
