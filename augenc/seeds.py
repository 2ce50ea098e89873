"""Randomness is derived from a key, never carried, so workers and resuming change no draw."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*key: int | str) -> int:
    digest = hashlib.blake2b(repr(tuple(map(str, key))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*key))


@contextmanager
def seeded_globals(*key: int | str) -> Iterator[None]:
    """Seed the global generators of torch (CPU), NumPy and Python for a block, then restore them."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    seed = derive_seed("globals", *key)
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
