"""Randomness is derived from a key, never carried, so workers and resuming change no draw."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(*key: int | str) -> int:
    digest = hashlib.blake2b(repr(tuple(map(str, key))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*key))


def seed_torch(seed: int, device: torch.device) -> None:
    """Torch's global generators, of the CPU and of this device alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def forked(device: torch.device) -> AbstractContextManager[None]:
    """After the block, the generators that `seed_torch` seeds are as they were."""
    is_gpu = device.type in ("cuda", "mps")
    return torch.random.fork_rng([device] * is_gpu, device_type=device.type if is_gpu else "cuda")


def seed_globals(*key: int | str, device: torch.device = CPU) -> None:
    """The global generators of torch, NumPy and Python. Call it within `kept_globals`."""
    seed = derive_seed("globals", *key)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    seed_torch(seed, device)


@contextmanager
def kept_globals(device: torch.device = CPU) -> Iterator[None]:
    """After the block, the global generators are as they were. This costs far more than to seed them."""
    states = np.random.get_state(), random.getstate()
    try:
        with forked(device):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


@contextmanager
def seeded_globals(*key: int | str, device: torch.device = CPU) -> Iterator[None]:
    with kept_globals(device):
        seed_globals(*key, device=device)
        yield
