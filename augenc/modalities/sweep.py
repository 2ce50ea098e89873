# MOVED
from augenc.data.sweep import BATCH_BYTES as BATCH_BYTES
from augenc.data.sweep import BATCH_WINDOWS as BATCH_WINDOWS
from augenc.data.sweep import Sweep as Sweep
from augenc.data.sweep import sweep_steps as sweep_steps
from augenc.data.sweep import WindowBatch as Excerpts


def sweep_whole(arrays, spec, sweep):  # SHIM
    return arrays.sweep(spec, sweep)
