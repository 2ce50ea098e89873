"""A run on disk. Everything is JSON or safetensors, so opening a run executes nothing, and it writes nothing."""

import json
import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from augenc.config.models import Config
from augenc.data.corpus import UNLABELLED, Samples
from augenc.errors import AugencError
from augenc.files import PathLike, locked, naming, read_text, replacing, require_empty_folder
from augenc.models.building import make_encoder
from augenc.models.encoder import Encoder
from augenc.models.own_module import backbone_from_module
from augenc.plugin.registry import Registry
from augenc.runs.checkpoint import Checkpoint
from augenc.runs.record import Record
from augenc.runs.sources import SampleList
from augenc.runs.tensors import Tensors, below, load_weights, opened, read_tensors, write_tensors

log = logging.getLogger("augenc")


class Run:
    """A run's folder, which may still be empty. The registry holds the plugins that the user trusts."""

    def __init__(self, path: PathLike, registry: Registry | None = None) -> None:
        self.path, self.registry = Path(path), registry or Registry()
        self.config_file = self.path / "config.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.encoder_file = self.path / "encoder.safetensors"
        self.objective_file = self.path / "objective.safetensors"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.start_file = self.path / "start.safetensors"
        self.best_file = self.path / "best.safetensors"
        self.sources_file = self.path / "sources.safetensors"

    @classmethod
    def open(cls, path: PathLike, registry: Registry, backbone: nn.Module | None = None) -> Self:
        """An existing run, of any format. `backbone` is the user's own module, if the run was trained with one."""
        run = cls(path, registry)
        run.read_record()
        registry.modalities()  # the run's may come from a plugin file
        if backbone is not None:
            component, table = backbone_from_module(backbone)
            run.require_module(table)
            registry.provide(component)
        return run

    @cached_property
    def record(self) -> Record:
        return Record.read(self.config_file)

    def read_record(self) -> Record:
        return self.record

    @property
    def files(self) -> tuple[Path, ...]:
        """All that a run may consist of."""
        weights = self.start_file, self.best_file, self.checkpoint_file, self.objective_file, self.encoder_file
        return *weights, self.sources_file, self.metrics_file, self.config_file

    def require_trusted(self, kind: str, name: str) -> None:
        """Explain why a component of the run is missing. The plugin files that a run lists are never executed."""
        package = str(self.record.plugins.get(name, {}).get("package"))
        try:
            entry = self.registry.entry(kind, name)
            if entry.gives_way and name in self.record.plugins and entry.package != package:
                raise AugencError(f"The built-in '{name}' is not the same. Install or register the run's own.")
        except AugencError as error:
            if package.endswith(".py"):
                raise AugencError(
                    f"This run needs '{name}' from the plugin file {package}, and opening a run never executes a file. "
                    "If you trust that file, name it with --plugin FILE (in Python, plugins=[FILE])."
                ) from None
            raise AugencError(f"This run needs '{name}' from the package {package}. {error}") from None

    def require_module(self, table: Mapping[str, Any]) -> None:
        """Refuse a user's module, given by its `[backbone]` table, unless it has the layers that the run trained."""
        stored = self.record.config.backbone.model_dump()
        if stored["name"] != table["name"] or "fingerprint" not in stored:
            raise AugencError(
                f"{self.path} was trained with the backbone '{stored['name']}', not with a module of your own. "
                "Leave out `backbone=`."
            )
        if stored["fingerprint"] != table["fingerprint"]:
            raise AugencError(
                f"This {table['class_name']} has other layers or sizes than the {stored['class_name']} that "
                f"{self.path} was trained with. Build the module as it was built then; its weights do not matter."
            )

    # Weights

    def encoder(self, stages: str | None = None) -> Encoder:
        """As last saved, in eval mode on the CPU. Default: with the config's `evaluate.stages`."""
        encoder = self._new_encoder()
        self.load_encoder(encoder)
        return encoder.with_stages(stages or self.record.config.evaluate.stages)

    def starting_encoder(self) -> Encoder:
        """As before the first step, in eval mode on the CPU."""
        if self.start_file.exists():
            encoder = self._new_encoder()
            load_weights(encoder, read_tensors(self.start_file), self.start_file)
            return encoder
        trained = read_tensors(self.encoder_file)
        encoder = self._new_encoder((trained["mean"], trained["std"]))
        # Format 1 did not keep them, so they come from where they came from then.
        if self.record.start == "pretrained" and self.record.config.backbone.options.get("pretrained"):
            encoder.backbone.load_pretrained()
        elif self.record.start != "random":
            parent = Run(self.record.started_from or self.path, self.registry)
            if parent.path == self.path or not parent.encoder_file.exists():
                raise AugencError(f"{self.path} has not kept its starting weights. Train it again to get them.")
            parent.load_encoder(encoder)
        return encoder

    def _new_encoder(self, normalization: tuple[Tensor, Tensor] | None = None) -> Encoder:
        config = self.record.config
        for choice in config.backbones:
            self.require_trusted("backbones", choice.name)
        return make_encoder(self.registry, config, self.record.spec, config.train.seed, normalization).eval()

    def load_encoder(self, encoder: Encoder) -> None:
        load_weights(encoder, read_tensors(self.encoder_file), self.encoder_file)

    @property
    def has_objective(self) -> bool:
        """Whether the weights of the head or classifier are here. Format 1 had them in the checkpoint alone."""
        return self.objective_file.exists() or self.checkpoint_file.exists()

    def load_objective(self, objective: nn.Module) -> None:
        if not self.has_objective:
            raise AugencError(
                f"{self.path} no longer has the weights of its head or classifier. Restore "
                f"{self.checkpoint_file.name}, or use a protocol that needs only the encoder, such as linear."
            )
        if self.objective_file.exists():
            load_weights(objective, read_tensors(self.objective_file), self.objective_file)
        else:
            load_weights(objective, Checkpoint.read(self.checkpoint_file).weights("objective"), self.checkpoint_file)

    # Progress

    @property
    def has_weights(self) -> bool:
        """Whether it has saved any training, which starting again would destroy."""
        return self.encoder_file.exists() or self.checkpoint_file.exists()

    def saved_step(self) -> int:
        """The step at which the encoder was saved; 0 if it was not."""
        if not self.encoder_file.exists():
            return 0
        if (step := self._encoder_step()) is not None:
            return step
        if self.checkpoint_file.exists():
            return Checkpoint.step_in(self.checkpoint_file)
        return max((row["step"] for row in self.metrics()), default=0)

    def _encoder_step(self) -> int | None:
        """Format 1 does not state it."""
        with opened(self.encoder_file) as file:
            step = (file.metadata() or {}).get("step")
        return None if step is None else int(step)

    def warn_if_unfinished(self) -> None:
        if 0 < (step := self.saved_step()) < (total := self.record.total_steps):
            log.warning(f"{self.path} is unfinished: this is its encoder at step {step} of {total}.")

    def log(self, row: Mapping[str, Any]) -> None:
        with naming(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        text = read_text(self.metrics_file) if self.metrics_file.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]  # the last piece is empty, or was cut off

    def drop_metrics_after(self, step: int) -> None:
        kept = "".join(json.dumps(row) + "\n" for row in self.metrics() if row["step"] <= step)
        with replacing(self.metrics_file) as scratch:
            scratch.write_text(kept, encoding="utf-8")

    # What it has seen

    def trained_on(self, samples: Samples | SampleList) -> Tensor | None:
        """Which of them, [N], it or a run that it started from trained on; None if the folder does not say."""
        return self._among("digests", samples)

    def saw_labels_of(self, samples: Samples | SampleList) -> Tensor | None:
        """As `trained_on`, for those whose labels were trained on."""
        return self._among("labelled", samples)

    def _among(self, key: str, samples: Samples | SampleList) -> Tensor | None:
        if not self.sources_file.exists():
            return None
        seen, former = self._seen()[key], samples.former_digests
        return torch.isin(samples.digests, seen) | (former is not None and torch.isin(former, seen))

    def _seen(self) -> Tensors:
        tensors = read_tensors(self.sources_file)
        digests = tensors["digests"]
        if "labelled" not in tensors:  # format 1 has one list; in doubt, all its labels count as seen
            tensors["labelled"] = digests
            with suppress(AugencError):
                if not self.registry.find("objectives", self.record.config.objective.name).needs_labels:
                    tensors["labelled"] = digests[:0]
        return {"digests": digests, "labelled": tensors["labelled"]}

    def sample_list(self) -> SampleList | None:
        """What it trains on, in order. Format 1 does not say."""
        tensors = below(read_tensors(self.sources_file), "samples.") if self.sources_file.exists() else {}
        return SampleList.from_tensors(tensors) if tensors else None

    def _write_sources(self, samples: SampleList, inherited: "Run | None") -> None:
        seen = {"digests": samples.digests, "labelled": samples.digests[samples.labels != UNLABELLED]}
        if inherited and inherited.sources_file.exists():
            seen = {key: torch.cat([seen[key], earlier]) for key, earlier in inherited._seen().items()}
        tensors = {key: digests.unique() for key, digests in seen.items()}
        write_tensors(self.sources_file, tensors | {f"samples.{k}": value for k, value in samples.tensors().items()})

    # Training. Whoever writes holds the lock, and a kill between any two files leaves a run that resumes.

    def require_unused(self, resume: bool) -> None:
        """Refuse a folder whose content a run would overwrite."""
        if not self.config_file.exists():
            require_empty_folder(self.path)
        elif not resume:
            raise AugencError(f"{self.path} already holds a run. Choose another --out, or continue it with --resume.")

    def begin(self, record: Record, samples: SampleList, encoder: Encoder, parent: "Run | None" = None) -> None:
        """Set up a run that has no weights yet. It inherits what `parent` has seen."""
        self._write_record(record)
        self._write_sources(samples, parent)
        self.best_file.unlink(missing_ok=True)
        if record.start == "random":
            self.start_file.unlink(missing_ok=True)
        else:
            write_tensors(self.start_file, encoder.state_dict())

    def carry_on(self, record: Record, samples: SampleList | None) -> None:
        """Set up a run that has weights, with the `samples` that it trains on from here if they are not on record."""
        self._write_record(record)
        if samples:
            self._write_sources(samples, self)
        if self.checkpoint_file.exists():
            checkpoint = Checkpoint.read(self.checkpoint_file)
            if not (self.encoder_file.exists() and self._encoder_step() == checkpoint.step):
                self._publish(checkpoint)

    def fork(self, path: PathLike, config: Config, objective: nn.Module) -> "Run":
        """A new run at this one's step, which trains on under `config`, with a new `objective` of that config.

        Its metrics and its best weights begin at that step, so that it is judged by what it does itself.
        """
        other = Run(path, self.registry)
        other.require_unused(resume=not other.has_weights)
        with locked(other.path):
            other._write_record(replace(self.record, config=config))
            for source in (file for file in (self.sources_file, self.start_file) if file.exists()):
                with replacing(other.path / source.name) as scratch:
                    shutil.copyfile(source, scratch)
            same_views = config.augmentations == self.record.config.augmentations
            # Last, since a run with weights counts as set up.
            write_tensors(other.checkpoint_file, Checkpoint.read(self.checkpoint_file).fitted_to(objective, same_views))
        return other

    def keep_temperature(self, temperature: float) -> None:
        self._write_record(replace(self.record, temperature=temperature))

    def _write_record(self, record: Record) -> None:
        record.write(self.config_file)
        self.record = record

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None:
        # The checkpoint goes first, so that an encoder without one proves that the checkpoint was deleted.
        self._publish(Checkpoint.write(self.checkpoint_file, step, model, optimizer, scaler))

    def _publish(self, checkpoint: Checkpoint) -> None:
        weights = read_tensors(self.best_file) if self.best_file.exists() else below(checkpoint.tensors, "model.")
        write_tensors(self.objective_file, below(weights, "objective."))
        write_tensors(self.encoder_file, below(weights, "encoder."), {"step": str(checkpoint.step)})

    def best(self) -> tuple[int, float] | None:
        """With `train.keep_best`: the step whose weights it gives out, and their score."""
        if not self.best_file.exists():
            return None
        with opened(self.best_file) as file:
            return int(file.metadata()["step"]), float(file.metadata()["score"])

    def keep_if_best(self, step: int, score: float, model: nn.Module) -> None:
        """A tie goes to the later step."""
        if (best := self.best()) is None or (score, step) > best[::-1]:
            write_tensors(self.best_file, model.state_dict(), {"step": str(step), "score": repr(score)})

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> int:
        """Load the checkpoint, if there is one, and return its step."""
        if not self.checkpoint_file.exists():
            return 0
        checkpoint = Checkpoint.read(self.checkpoint_file)
        checkpoint.restore(model, optimizer, scaler)
        return checkpoint.step
