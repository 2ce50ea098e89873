import torch

import augenc


class Stutter(augenc.Augmentation):
    """Holds every frame for 1, 2 or 3 positions."""

    name = "stutter"
    stage = "time"
    modalities = {"video", "sensor"}

    def sample(self, shape, rng):
        return {"repeats": torch.randint(3, (shape.batch,), generator=rng)}

    def apply(self, x, params):  # x: source positions [B, T]
        hold = 1 + params["repeats"][:, None]
        return x.gather(1, torch.arange(x.shape[1]) // hold * hold)

    def embedder(self, width):
        return augenc.embedders.SignedMagnitude("repeats", width, largest=2)
