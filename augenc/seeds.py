"""Randomness is derived from a key, never carried, so workers and resuming change no draw."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(*key: int | str) -> int:
    """Hash a key, such as (seed, step, "order"), to a 63-bit seed."""
    digest = hashlib.blake2b(repr(tuple(map(str, key))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*key: int | str) -> torch.Generator:
    """A CPU generator whose draws depend on the key alone."""
    return torch.Generator().manual_seed(derive_seed(*key))


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed torch's global generators of the CPU and of `device`, but of no other GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def forked(device: torch.device) -> AbstractContextManager[None]:
    """Restore the generators that `seed_torch` seeds after the block."""
    is_gpu = device.type in ("cuda", "mps")
    return torch.random.fork_rng([device] * is_gpu, device_type=device.type if is_gpu else "cuda")


def seed_globals(*key: int | str, device: torch.device = CPU) -> None:
    """Seed the global generators of torch, NumPy and Python. Call it within `kept_globals`."""
    seed = derive_seed("globals", *key)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    seed_torch(seed, device)


@contextmanager
def kept_globals(device: torch.device = CPU) -> Iterator[None]:
    """Restore all global generators after the block. This costs far more than seeding them."""
    states = np.random.get_state(), random.getstate()
    try:
        with forked(device):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


@contextmanager
def seeded_globals(*key: int | str, device: torch.device = CPU) -> Iterator[None]:
    """Seed all global generators for the block, and restore them after it."""
    with kept_globals(device):
        seed_globals(*key, device=device)
        yield
