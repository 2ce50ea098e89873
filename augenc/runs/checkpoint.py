"""The keys of `checkpoint.safetensors`: the weights and the optimiser's state, both by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from augenc.migrations import RUN_FORMAT, migrated_checkpoint
from augenc.tensor_files import Tensors, below, load_weights, prefixed, read_tensors, write_tensors


@dataclass(frozen=True)
class Checkpoint:
    """The state of a training. Its `model` is a module that holds the `encoder` and the `objective`."""

    file: Path
    tensors: Tensors

    @classmethod
    def read(cls, file: Path) -> Self:
        return cls(file, read_tensors(file))

    @classmethod
    def write(
        cls, file: Path, step: int, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler
    ) -> Self:
        tensors = {"format": torch.tensor(RUN_FORMAT), "step": torch.tensor(step)}
        tensors |= prefixed(model.state_dict(), "model.")
        for name, parameter in model.named_parameters():
            state = optimizer.state.get(parameter, {})
            tensors |= {f"optimizer.{name}.{key}": value for key, value in state.items() if value is not None}
        tensors |= {f"scaler.{key}": torch.from_numpy(np.array(value)) for key, value in scaler.state_dict().items()}
        write_tensors(file, tensors)
        return cls(file, tensors)

    @property
    def step(self) -> int:
        return int(self.tensors["step"])

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        tensors, parameters = migrated_checkpoint(self.tensors, model), dict(model.named_parameters())
        if scaling := below(tensors, "scaler."):  # only in fp16
            scaler.load_state_dict({key: value.item() for key, value in scaling.items()})
        load_weights(model, below(tensors, "model."), self.file)
        optimized = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        places = {parameter: place for place, parameter in enumerate(optimized)}
        state: dict[int, Tensors] = {}
        for key, value in below(tensors, "optimizer.").items():
            name, _, entry = key.rpartition(".")
            state.setdefault(places[parameters[name]], {})[entry] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
