"""A run on disk. Everything is JSON or safetensors, so opening a run executes nothing."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from augenc.config.models import Config
from augenc.config.validation import validate
from augenc.errors import AugencError
from augenc.files import PathLike, naming, read_text, replacing, require_empty_folder, write_json
from augenc.plugin.component import InputSpec

FORMAT_VERSION = 1
LOCK = ".lock"


@dataclass(frozen=True)
class Record:
    """The content of `config.json`."""

    config: Config
    spec: InputSpec
    plugins: dict[str, Any]  # package and version of each component
    samples: int  # how many it trains on
    classes: list[str]
    started_from: str | None = None  # the run whose encoder it began with


class Run:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.encoder_file = self.path / "encoder.safetensors"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.sources_file = self.path / "sources.safetensors"

    def require_unused(self, resume: bool) -> None:
        """Refuse a folder whose content a run would overwrite."""
        if not self.config_file.exists():
            require_empty_folder(self.path)
        elif not resume:
            raise AugencError(f"{self.path} already holds a run. Choose another --out, or continue it with --resume.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK).acquire(timeout=0)
        except Timeout:
            raise AugencError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from None
        with lock:
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()
            yield

    def write_record(self, record: Record) -> None:
        extras = {
            "input": record.spec.model_dump(mode="json"),
            "plugin_versions": record.plugins,
            "samples": record.samples,
            "classes": record.classes,
            "started_from": record.started_from,
        }
        write_json(
            self.config_file, {"format_version": FORMAT_VERSION, **record.config.model_dump(mode="json"), **extras}
        )

    def read_record(self) -> Record:
        if not self.config_file.is_file():
            raise AugencError(f"{self.path} is not a run: it has no config.json. Name the --out of `augenc pretrain`.")
        try:
            table = json.loads(read_text(self.config_file))
            version = table.pop("format_version")
            if version > FORMAT_VERSION:
                raise AugencError(
                    f"{self.path} has format {version}, and this augenc reads up to {FORMAT_VERSION}. Upgrade augenc."
                )
            spec, *facts = map(table.pop, ("input", "plugin_versions", "samples", "classes", "started_from"))
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise AugencError(f"{self.config_file} is damaged or not augenc's ({error!r}). Restore it.") from None
        return Record(validate(Config, table), validate(InputSpec, spec, "input"), *facts)

    def write_sources(self, digests: Tensor, *inherited: "Run") -> None:
        """Record what the encoder trains on, together with what it saw in the `inherited` runs."""
        earlier = [read_tensors(run.sources_file)["digests"] for run in inherited if run.sources_file.exists()]
        digests = torch.cat([digests, *earlier])
        _write_tensors(self.sources_file, {"digests": digests.unique()})

    def trained_on(self, digests: Tensor) -> Tensor | None:
        """Which of the digests [N] the run trained on; None if the folder does not say."""
        return torch.isin(digests, read_tensors(self.sources_file)["digests"]) if self.sources_file.exists() else None

    def log(self, row: Mapping[str, Any]) -> None:
        with naming(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        text = read_text(self.metrics_file) if self.metrics_file.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]  # the last piece is empty, or was cut off

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        # The encoder goes first, so that a checkpoint at the last step proves that the encoder is final.
        _write_tensors(self.encoder_file, model.get_submodule("encoder").state_dict())
        tensors = {"step": torch.tensor(step), **{f"model.{key}": value for key, value in model.state_dict().items()}}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{key}": value for key, value in state.items() if value is not None}
        _write_tensors(self.checkpoint_file, tensors)

    def saved_step(self) -> int:
        return int(read_tensors(self.checkpoint_file)["step"]) if self.checkpoint_file.exists() else 0

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the checkpoint, if there is one, and return its step."""
        step = 0
        if self.checkpoint_file.exists():
            tensors = read_tensors(self.checkpoint_file)
            step = int(tensors["step"])
            load_weights(model, below(tensors, "model."), self.checkpoint_file)
            state: dict[int, dict[str, Tensor]] = {}
            for name, value in below(tensors, "optimizer.").items():
                index, key = name.split(".", 1)
                state.setdefault(int(index), {})[key] = value
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return step

    def drop_metrics_after(self, step: int) -> None:
        kept = "".join(json.dumps(row) + "\n" for row in self.metrics() if row["step"] <= step)
        with replacing(self.metrics_file) as scratch:
            scratch.write_text(kept, encoding="utf-8")


def below(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    copies = {key: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for key, t in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(copies))


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.exists():
        raise AugencError(f"{path} does not exist: the run has not reached a checkpoint. Continue it with --resume.")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise AugencError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise AugencError(f"The weights in {source} do not fit the configured model: {str(error)[:400]}") from None
