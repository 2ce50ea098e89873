"""The keys of `checkpoint.safetensors`: the weights and the optimiser's state, both by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from augenc.migrations import RUN_FORMAT, parameters_by_position
from augenc.objectives.side_head import is_verdict
from augenc.runs.tensors import Tensors, below, load_weights, opened, read_tensors, write_tensors


@dataclass(frozen=True)
class Checkpoint:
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
        tensors |= {f"model.{key}": value for key, value in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            state = optimizer.state.get(parameter, {})
            tensors |= {f"optimizer.{name}.{key}": value for key, value in state.items() if value is not None}
        tensors |= {f"scaler.{key}": torch.from_numpy(np.array(value)) for key, value in scaler.state_dict().items()}
        write_tensors(file, tensors)
        return cls(file, tensors)

    @staticmethod
    def step_in(file: Path) -> int:
        with opened(file) as content:
            return int(content.get_tensor("step"))

    @property
    def step(self) -> int:
        return int(self.tensors["step"])

    def weights(self, part: str) -> Tensors:
        """Those of the `encoder` or of the `objective`."""
        return below(self.tensors, f"model.{part}.")

    def fitted_to(self, objective: nn.Module, same_views: bool) -> Tensors:
        """Its tensors, for another objective. A weight of a new name or shape is that one's, and has no history."""
        stored, fresh = self.weights("objective"), objective.state_dict()
        stored = {name: value for name, value in stored.items() if same_views or not is_verdict(name)}
        shared = {name: stored[name] for name in fresh if name in stored and stored[name].shape == fresh[name].shape}
        tensors = {
            k: v for k, v in self.tensors.items() if not k.startswith(("model.objective.", "optimizer.objective."))
        }
        tensors |= {f"model.objective.{name}": value for name, value in (fresh | shared).items()}
        history = below(self.tensors, "optimizer.objective.")
        return tensors | {f"optimizer.objective.{k}": v for k, v in history.items() if k.rpartition(".")[0] in shared}

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        if scaling := below(self.tensors, "scaler."):  # only in fp16
            scaler.load_state_dict({key: value.item() for key, value in scaling.items()})
        load_weights(model, below(self.tensors, "model."), self.file)
        # The file states its own format, since a kill may leave an older one beside a newer `config.json`.
        stored = dict(model.named_parameters()) if "format" in self.tensors else parameters_by_position(model)
        optimized = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        places = {parameter: place for place, parameter in enumerate(optimized)}
        state: dict[int, Tensors] = {}
        for key, value in below(self.tensors, "optimizer.").items():
            name, _, entry = key.rpartition(".")
            state.setdefault(places[stored[name]], {})[entry] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
