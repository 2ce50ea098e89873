# SHIM: for benchmarks/select_against_grid.py
from augenc.config.states import State
from augenc.config.states import overrides_for as overrides_for

LEFT_OUT, IGNORED, ENCODED = State
