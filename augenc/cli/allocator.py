"""The command line owns its process, so it may tune the allocator. The library leaves its caller's alone."""

import atexit
import ctypes
import gc
import os
import platform

# By name: the option's number in malloc.h, and bytes.
SETTINGS = {"TRIM_THRESHOLD": (-1, 1 << 30), "TOP_PAD": (-2, 64 << 20), "MMAP_THRESHOLD": (-3, 32 << 20)}
YOUNG_OBJECTS = 20_000


def collect_less_often() -> None:
    """By default, Python searches all objects for cycles again and again while torch loads and files are listed."""
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # nor when the process ends


def keep_freed_memory() -> None:
    """Have glibc keep what one step frees for the next. Faulting the pages in again costs a small model a quarter."""
    if platform.libc_ver()[0] == "glibc":
        for name, (option, size) in SETTINGS.items():
            if f"MALLOC_{name}_" not in os.environ:
                os.environ[f"MALLOC_{name}_"] = str(size)  # for the processes of --jobs
                ctypes.CDLL(None).mallopt(option, size)
