"""A run on disk. Everything is JSON or safetensors, so opening a run executes nothing, and it writes nothing."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from augenc import migrations, ranks
from augenc.config.models import Config, DataChoice
from augenc.data.cache import Cache
from augenc.data.opening import open_dataset
from augenc.data.samples import Samples
from augenc.data.speed import Window, typical_window
from augenc.data.target import UNLABELLED
from augenc.errors import AugencError
from augenc.files import PathLike, require_empty_folder
from augenc.fitting.calibration import best_temperature, tempered
from augenc.fitting.familiarity import summary_of_normalization
from augenc.fitting.model import Member, Model
from augenc.models.encoder import Encoder, make_encoder
from augenc.models.own_module import backbone_from_module
from augenc.plugin.registry import BUILT_IN, Registry
from augenc.runs.checkpoint import Checkpoint
from augenc.runs.record import Record
from augenc.runs.sources import Changes, SampleList
from augenc.seeds import generator
from augenc.tensor_files import Tensors, below, load_weights, prefixed, read_metadata, read_tensors, write_tensors
from augenc.training.assembly import make_objective
from augenc.training.metrics_log import read_metrics
from augenc.views.views import Views

log = logging.getLogger("augenc")

MOST_TO_CALIBRATE_ON = 2000
ASSUMED_RATE = 25  # frames per second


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
    def config(self) -> Config:
        return self.record.config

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
            if entry.is_built_in and name in self.record.plugins and entry.package != package:
                raise AugencError(f"The built-in '{name}' is not the same. Install or register the run's own.")
        except AugencError as error:
            if package.endswith(".py"):
                raise AugencError(
                    f"This run needs '{name}' from the plugin file {package}, and opening a run never executes a file. "
                    "If you trust that file, name it with --plugin FILE (in Python, plugins=[FILE])."
                ) from None
            raise AugencError(f"This run needs '{name}' from the package {package}. {error}") from None
        if package == BUILT_IN and not entry.is_built_in:
            raise AugencError(
                f"This run needs the built-in '{name}', which {entry.qualified_name} now hides. Leave that plugin out, "
                "or rename it."
            )

    def require_module(self, table: Mapping[str, Any]) -> None:
        """Refuse a user's module, given by its `[backbone]` table, unless it has the layers that the run trained."""
        stored = self.config.backbone.model_dump()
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

    def data_table(self) -> dict[str, Any]:
        """The run's `[data]` table, for opening its data again."""
        table, spec = self.config.data.model_dump(mode="json"), self.record.spec
        # Someone else's run must not decide where files are written.
        if (cache := table.get("cache_dir")) and not Cache(Path(cache)).exists():
            table["cache_dir"] = None
        if spec.value_range:  # it may have been measured on the training files
            table |= spec.model_dump(mode="json", include={"value_range", "detail_gain"})
        return table

    # As a model

    def model(self, with_head: bool = False) -> Model:
        """The run as last saved, on the CPU: a model that gives features, or one with the head of `augenc train`."""
        record = self.record
        config = self.config.model_copy(update={"data": self.config.data.model_copy(update=record.guessed)})
        if not with_head:
            member = Member.of(config, self.encoder(), readout=config.evaluate.without_labels())
            return Model.of(config, [member], window=record.window)
        if (head := self.classifier(encoder := self.encoder("last"))) is None:
            raise AugencError(
                f"{self.path} has an encoder but no classifier. Make a model of it with `augenc fit`, and name that."
            )
        if record.temperature and isinstance(head, nn.Linear):
            head = tempered(head, record.temperature)
        else:
            log.warning(f"The confidences of {self.path} are not calibrated. Make a model of it with `augenc fit`.")
        model = Model.of(config, [Member.of(config, encoder, head)], record.target, record.window)
        return replace(model, training_inputs=summary_of_normalization(encoder))

    def classifier(self, encoder: Encoder) -> nn.Module | None:
        """What `augenc train` learned on top of the encoder: features [N, D] -> logits, on the CPU."""
        config = self.config
        if not self._objective_needs_labels():
            return None
        views = Views.from_choices((), encoder.spec, self.registry, config.train.seed)
        objective = make_objective(self.registry, config, encoder, views, self.record.target).eval()
        self.load_objective(objective)
        return objective.requires_grad_(False).find_classifier()

    def _objective_needs_labels(self) -> bool:
        self.require_trusted("objectives", self.config.objective.name)
        return self.registry.find("objectives", self.config.objective.name).needs_labels

    def calibrate(self, val: Samples, device: torch.device) -> None:
        """Store its head's temperature, thresholds or intervals, if `val` has labels that it has not learned."""
        val = self.unseen(val.labelled())
        val = val.subset(torch.randperm(len(val), generator=generator("calibration")) < MOST_TO_CALIBRATE_ON)
        with ranks.alone():
            if not (len(val) and self.has_weights and len(val := val.opened())):
                return
            if isinstance(head := self.classifier(encoder := self.encoder("last")), nn.Linear):
                model = Model.of(self.config, [Member.of(self.config, encoder, head)], window=self.record.window)
                outputs, record = model.to(device).outputs(val), self.record
                temperature = best_temperature(outputs, val.labels, record.target)
                table = record.head and record.target.calibrated(outputs / temperature, val.labels).table()
                self._write_record(replace(record, temperature=temperature, head=table))

    def window(self) -> Window | None:
        """How long its samples lasted: as recorded, or else as its data shows, or else a guess. None without time."""
        spec = self.record.spec
        if self.record.window or not spec.handler.has_time:
            return self.record.window
        steps = spec.resample or spec.span
        if not spec.handler.has_pixels:
            return Window(seconds=spec.rate and steps / spec.rate, steps=steps)
        try:
            self.require_trusted("datasets", self.config.data.kind)
            corpus = open_dataset(self.registry, DataChoice(**self.data_table()), self.record.guessed).open(test=False)
        except AugencError as error:
            seconds = steps / (spec.rate or ASSUMED_RATE)
            log.warning(
                f"{self.path} does not record how long its videos were, and its data cannot be read ({error}) Windows "
                f"are taken to last {seconds:.2f} s. For the true duration, make a model with `augenc fit`, and name "
                "that."
            )
            return Window(seconds=seconds, steps=steps)
        return typical_window(corpus.splits["train"], spec, self.config.evaluate.windows)

    # Weights

    def encoder(self, stages: str | None = None) -> Encoder:
        """As last saved, in eval mode on the CPU. Default: with the config's `evaluate.stages`."""
        encoder = self._new_encoder()
        self.load_encoder(encoder)
        return encoder.with_stages(stages or self.config.evaluate.stages)

    def starting_encoder(self) -> Encoder:
        """As before the first step, in eval mode on the CPU."""
        if self.start_file.exists():
            encoder = self._new_encoder()
            load_weights(encoder, read_tensors(self.start_file), self.start_file)
            return encoder
        trained = read_tensors(self.encoder_file)
        encoder = self._new_encoder((trained["mean"], trained["std"]))
        if self.record.start != "random":
            if file := migrations.unkept_start(self.path, self.config, self.record.started_from):
                load_weights(encoder, read_tensors(file), file)
            else:
                encoder.backbone.load_pretrained()
        return encoder

    def _new_encoder(self, normalization: tuple[Tensor, Tensor] | None = None) -> Encoder:
        config = self.config
        for choice in config.backbones:
            self.require_trusted("backbones", choice.name)
        return make_encoder(self.registry, config, self.record.spec, config.train.seed, normalization).eval()

    def load_encoder(self, encoder: Encoder) -> None:
        """An encoder without a twin gets the other weights."""
        weights = read_tensors(self.encoder_file)
        wanted = {key: value for key, value in weights.items() if encoder.twins or not key.startswith("twins.")}
        load_weights(encoder, wanted, self.encoder_file)

    @property
    def has_objective(self) -> bool:
        """Whether the weights of the head or classifier are here."""
        return self.objective_file.exists() or self.checkpoint_file.exists()

    def load_objective(self, objective: nn.Module) -> None:
        if not self.has_objective:
            raise AugencError(
                f"{self.path} no longer has the weights of its head or classifier. Restore "
                f"{self.checkpoint_file.name}, or use a protocol that needs only the encoder, such as linear."
            )
        if self.objective_file.exists():
            file, weights = self.objective_file, read_tensors(self.objective_file)
        else:
            file, weights = self.checkpoint_file, migrations.objective_in_checkpoint(self.checkpoint_file)
        weights = migrations.without_side_head(weights, self.record.side_share)
        load_weights(objective, migrations.with_named_embedders(weights, objective), file)

    # Progress

    @property
    def has_weights(self) -> bool:
        """Whether it has saved any training, which starting again would destroy."""
        return self.encoder_file.exists() or self.checkpoint_file.exists()

    @property
    def has_begun(self) -> bool:
        """Whether the folder is a run. A folder of data may hold a config.json of its own."""
        return self.config_file.is_file() and (self.has_weights or self.metrics_file.exists())

    def saved_step(self) -> int:
        """The step at which the encoder was saved; 0 if it was not."""
        if not self.encoder_file.exists():
            return 0
        step = read_metadata(self.encoder_file).get("step")
        return int(step) if step else migrations.unstated_step(self.checkpoint_file, self.metrics())

    def warn_if_unfinished(self) -> None:
        if 0 < (step := self.saved_step()) < (total := self.record.total_steps):
            log.warning(f"{self.path} is unfinished: this is its encoder at step {step} of {total}.")

    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.metrics_file)

    # What it has seen

    def trained_on(self, samples: Samples | SampleList) -> Tensor | None:
        """Which of them, [N], it or a run that it started from trained on; None if the folder does not say."""
        return self._among("digests", samples)

    @property
    def has_learned_labels(self) -> bool:
        """Whether it, or a run that it started from, trained on any label."""
        return self.sources_file.exists() and len(self._seen()["labelled"]) > 0

    def saw_labels_of(self, samples: Samples | SampleList) -> Tensor | None:
        """As `trained_on`, for those whose labels were trained on."""
        return self._among("labelled", samples)

    def unseen(self, samples: Samples) -> Samples:
        """The samples whose labels the run has not trained on."""
        learned = self.saw_labels_of(samples)
        return samples if learned is None else samples.subset(~learned)

    def _among(self, key: str, samples: Samples | SampleList) -> Tensor | None:
        if not self.sources_file.exists():
            return None
        seen = self._seen()[key]
        return torch.isin(migrations.digests_as_stored(samples.digests, samples.paths, seen), seen)

    def _seen(self) -> Tensors:
        def may_have_seen_labels() -> bool:
            with suppress(AugencError):
                return self._objective_needs_labels()
            return True

        tensors = migrations.migrated_sources(read_tensors(self.sources_file), may_have_seen_labels)
        return {key: tensors[key] for key in ("digests", "labelled")}

    def sample_list(self) -> SampleList | None:
        """The samples that it trains on, in order, if it has kept their list."""
        tensors = below(read_tensors(self.sources_file), "samples.") if self.sources_file.exists() else {}
        return SampleList.from_tensors(tensors) if tensors else None

    def changes_in(self, listed: SampleList) -> Changes:
        """How today's samples differ from those that the run trains on."""
        if stored := self.sample_list():
            return listed.changes_since(stored)
        known = self.trained_on(listed)
        is_new = torch.zeros(len(listed.digests), dtype=torch.bool) if known is None else ~known
        missing, added = migrations.unlisted_changes(int((~is_new).sum()) - self.record.samples)
        return Changes(missing=missing, added=listed.names_at(is_new) + added)

    def relabelled_in(self, listed: SampleList) -> list[tuple[str, int, int]]:
        """The files whose samples are the same but have another label: the name, the old label and the new."""
        return listed.relabelled_since(stored) if (stored := self.sample_list()) else []

    def rows_in_order(self, listed: SampleList) -> Tensor | None:
        """Where each of the run's samples is in `listed`, which has no changes, [N]. None if it has kept no list."""
        return listed.rows_in_order_of(stored) if (stored := self.sample_list()) else None

    def _write_sources(self, samples: SampleList, inherited: "Run | None") -> None:
        seen = {"digests": samples.digests, "labelled": samples.digests[samples.labels != UNLABELLED]}
        if inherited and inherited.sources_file.exists():
            seen = {key: torch.cat([seen[key], earlier]) for key, earlier in inherited._seen().items()}
        tensors = {key: digests.unique() for key, digests in seen.items()}
        write_tensors(self.sources_file, tensors | prefixed(samples.tensors(), "samples."))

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
            if not (
                self.encoder_file.exists() and read_metadata(self.encoder_file).get("step") == str(checkpoint.step)
            ):
                self._publish(checkpoint)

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
        metadata = read_metadata(self.best_file)
        return int(metadata["step"]), float(metadata["score"])

    def keep_if_best(self, step: int, score: float, model: nn.Module) -> None:
        """A tie goes to the later step."""
        if (best := self.best()) is None or (score, step) > best[::-1]:
            write_tensors(self.best_file, model.state_dict(), {"step": str(step), "score": repr(score)})

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> int:
        """Load the checkpoint, if there is one, and return its step."""
        if not self.checkpoint_file.exists():
            return 0
        checkpoint = Checkpoint.read(self.checkpoint_file)
        tensors = migrations.without_side_head(checkpoint.tensors, self.record.side_share)
        replace(checkpoint, tensors=tensors).restore(model, optimizer, scaler)
        return checkpoint.step


def load(run: PathLike, plugins: Iterable[PathLike] = (), *, backbone: nn.Module | None = None) -> Encoder:
    """The encoder of a run, as a plain module in eval mode on the CPU. It needs no augmentation plugin.

    It applies the run's `levels` and `gamma` itself. Cutting its `region` is left to you.

    Args:
        run: The run folder.
        plugins: Plugin files to execute, if the backbone comes from one.
        backbone: A module like the one that the run was trained with, if that was your own.
    """
    return Run.open(run, Registry(plugins), backbone).encoder().standalone()
