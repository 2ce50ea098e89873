"""Fixed features of a corpus's samples, computed once: kept in memory, and on disk beside the decoded data.

An entry's key holds all that its features depend on. When in doubt keys differ, which costs only time.
"""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from augenc import ranks
from augenc.config.models import Choice, Config, EvaluateOptions
from augenc.data.cache import DEFAULT_GB, Cache, CacheError, cache_key, file_versions
from augenc.data.dataset import Corpus
from augenc.data.readers import SeriesReader
from augenc.data.samples import Reader, Samples, digest_of_parts
from augenc.data.speed import typical_window
from augenc.fitting.features import encode_inputs, to_extract
from augenc.fitting.model import Member
from augenc.models.encoder import Encoder
from augenc.models.own_module import OwnModule
from augenc.plugin.registry import Registry
from augenc.plugin.source_hash import code_hashes

WHOLE_ABOVE = 0.1  # the share of a split for whose sake all of it is computed
SAMPLES_PER_ENTRY = 16384  # an entry is in memory several times over while it is written
WITNESSES = 2  # samples whose features stand in the key for code that has no source file
NO_EFFECT = {"cache_dir", "cache_gb", "max_skipped"}  # keys of [data]
LIBRARIES = ("torch", "torchvision", "timm", "transformers", "numpy", "numba", "scipy", "scikit-learn", "av", "pillow")
# Read on import: a later edit does not change the code that runs.
SOURCE = digest_of_parts(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("[!.]*.py")))

# A reader's content is fixed, and may be large.
_signals: WeakKeyDictionary[Reader, str] = WeakKeyDictionary()


class Features:
    """A function from samples to their features [N, ...] on the CPU, which computes each sample's only once.

    Args:
        corpus: The data that the samples come from. Samples of another reader are never stored on disk.
        config: Its `[data]` table names the data and the cache.
        registry: Holds the plugins.
        compute: Samples -> features [N, ...].
        identity: Gives all else that `compute` depends on, as strings and numbers.
        plugins: The kind and name of each plugin that `compute` runs.
        most_kept: The most samples whose features stay in memory.
    """

    def __init__(
        self,
        corpus: Corpus,
        config: Config,
        registry: Registry,
        compute: Callable[[Samples], Tensor],
        identity: Callable[[], object],
        plugins: Sequence[tuple[str, str]] = (),
        most_kept: float = float("inf"),
    ) -> None:
        self.corpus, self.compute, self.identity, self.most_kept = corpus, compute, identity, most_kept
        self.kept: dict[int | str, Tensor] = {}
        folder = config.data.options.get("cache_dir")
        self.store = Cache(Path(folder) if folder else None, config.data.options.get("cache_gb", DEFAULT_GB))
        plugins = [("datasets", config.data.kind), ("modalities", corpus.spec.modality), *plugins]
        self._reading = config.data.model_dump_json(exclude=NO_EFFECT), code_hashes(registry, plugins)
        # A user's own module, or a class that a script registers, may change while every file stays the same.
        self._has_source = not any(
            plugin == ("backbones", OwnModule.name) or registry.entry(*plugin).package == "local" for plugin in plugins
        )

    def __call__(self, samples: Samples) -> Tensor:
        ids = samples.ids
        missing = set(ids) - self.kept.keys()
        if len(self.kept) + len(missing) > self.most_kept:
            return torch.cat([features for _, features in self._entries(samples)])
        for split in self.corpus.splits.values() if missing else ():
            # A whole split is found on disk again, whichever part of it the next command begins with.
            whole = split.labelled() if self.corpus.has_labels else split
            is_needed = len(missing.intersection(whole.ids)) > WHOLE_ABOVE * len(whole)
            if is_needed and whole.reader is samples.reader and len(self.kept) + len(whole) <= self.most_kept:
                self._keep(whole)
        if len(rest := self._not_kept(samples)):
            self._keep(rest)
        return torch.stack([self.kept[name] for name in ids])

    def on(self, corpus: Corpus) -> Self:
        """For another official split of the same files. It shares what is kept in memory."""
        other = copy.copy(self)
        other.corpus = corpus
        return other

    def _not_kept(self, samples: Samples) -> Samples:
        return samples.subset(torch.tensor([name not in self.kept for name in samples.ids], dtype=torch.bool))

    def _keep(self, samples: Samples) -> None:
        for part, features in self._entries(samples):
            self.kept.update(zip(part.ids, features, strict=True))

    def _entries(self, samples: Samples) -> Iterator[tuple[Samples, Tensor]]:
        # A protocol's own reader could do anything.
        is_stored = self.store.limit and any(samples.reader is split.reader for split in self.corpus.splits.values())
        for part in map(samples.subset, torch.arange(len(samples)).split(SAMPLES_PER_ENTRY)):
            key = self._key(part) if is_stored else None
            if key is None or (features := self._read(key)) is None:
                features = self._computed(part)
                # One rank writes for its node.
                if key and (ranks.count() == 1 or os.environ.get("LOCAL_RANK", "0") == "0"):
                    with suppress(CacheError):
                        self.store.write(key, save({"features": features}))
            yield part, features

    def _computed(self, samples: Samples) -> Tensor:
        if len(fresh := self._not_kept(samples)) == len(samples):
            return self.compute(samples).contiguous()
        known = self.kept | dict(zip(fresh.ids, self.compute(fresh), strict=True)) if len(fresh) else self.kept
        return torch.stack([known[name] for name in samples.ids])

    def _read(self, key: str) -> Tensor | None:
        features = None
        if content := self.store.read(key):
            with suppress(SafetensorError):
                features = load(content[:])["features"]
        # Computing needs every rank, and each node may have a cache of its own.
        return features if ranks.summed(torch.tensor(int(features is not None))) == ranks.count() else None

    def _key(self, samples: Samples) -> str:
        witnesses = [] if self._has_source else [self.compute(samples.subset(torch.arange(len(samples))[:WITNESSES]))]
        reading = self._reading, self.corpus.spec.model_dump_json(), _inputs_key(samples)
        return cache_key("features", _software_key(), ranks.count(), reading, self.identity(), _hash(witnesses))


class EncoderFeatures:
    """An encoder's features for all the read-outs that `config.evaluate` allows: samples -> [N, terms * D].

    Each backbone is cached by itself, so that a frozen one's features are shared by all runs that it is part of.

    Attributes:
        window: How long the labelled training samples last. Samples far outside that are read at their speed.
    """

    def __init__(self, encoder: Encoder, corpus: Corpus, config: Config, registry: Registry) -> None:
        self.config, self.device, train = config, encoder.mean.device, corpus.splits["train"]
        known = train.labelled() if corpus.has_labels else train
        self.window = typical_window(known, corpus.spec, config.evaluate.windows)
        settings, self._parts = to_extract(config.evaluate), []
        for part, choice in zip(encoder.parts(), config.backbones, strict=True):
            compute, identity = partial(self.encode, part, settings=settings), partial(self._identity, part, choice)
            features = Features(corpus, config, registry, compute, identity, [("backbones", choice.name)])
            self._parts.append((features, part.features))

    def __call__(self, samples: Samples) -> Tensor:
        terms = [features(samples).unflatten(1, (-1, width)) for features, width in self._parts]
        return (torch.cat(terms, dim=2) if len(terms) > 1 else terms[0]).flatten(1).to(self.device)

    def encode(self, encoder: Encoder, samples: Samples, settings: EvaluateOptions) -> Tensor:
        """Features [N, terms * D] by any encoder, never cached. The samples are read as `predict` reads them."""
        return encode_inputs(encoder, samples, settings, self.window, self.config.train.workers)

    def on(self, corpus: Corpus) -> Self:
        """For another official split of the same files. It shares what is kept in memory."""
        other = copy.copy(self)
        other._parts = [(features.on(corpus), width) for features, width in self._parts]
        return other

    def _identity(self, encoder: Encoder, choice: Choice) -> object:
        """Taken anew for each entry, since a protocol may have changed the encoder or hooked into it."""
        weights = [tensor for _, tensor in chain(encoder.named_parameters(), encoder.named_buffers())]
        hooks = [len(layer._forward_hooks) + len(layer._forward_pre_hooks) for layer in encoder.modules()]
        settings = to_extract(self.config.evaluate).model_dump_json(include={"windows", "pooling", "batch_size"})
        shapes = encoder.backbone.spec.model_dump_json(), encoder.features, repr(encoder)
        network = choice.model_dump_json(), _hash(weights), hooks, shapes
        return network, settings, repr(self.window), device_key(self.device)


def member_features(
    member: Member, compute: Callable[[Samples], Tensor], corpus: Corpus, config: Config, registry: Registry
) -> Features:
    """Cache on disk what `compute` makes of a frozen member, with an entry for each call's samples."""
    settings = config.evaluate.model_dump_json(include={"windows", "pooling", "batch_size"})
    identity = member.plan.model_dump_json(), _hash(member.state_dict().values()), settings
    plugins, device = [("backbones", member.plan.backbone.name)], device_key(member.encoder.mean.device)
    return Features(corpus, config, registry, compute, lambda: (identity, device), plugins, most_kept=0)


def device_key(device: torch.device) -> str:
    """The part of a key that stands for a device: each kind of hardware rounds in its own way."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def labelled_key(samples: Samples) -> str:
    """The part of a key that stands for the samples that something has learned from, with their labels."""
    return cache_key(_inputs_key(samples), _hash([samples.labels]))


def _hash(tensors: Iterable[Tensor]) -> str:
    total = hashlib.blake2b(digest_size=16)
    for tensor in tensors:
        total.update(repr(tensor.shape).encode())
        total.update(tensor.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()


@cache
def _software_key() -> str:
    """The source of augenc, and the releases of the libraries that it computes with."""
    releases = {}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            releases[library] = version(library)
    return cache_key(SOURCE, releases)


def _inputs_key(samples: Samples) -> str:
    """What the samples show, in their order. Their labels and subjects play no part."""
    reader, columns = samples.reader, [samples.digests, samples.lengths]
    if isinstance(reader, SeriesReader):
        if reader not in _signals:
            _signals[reader] = _hash(reader.signal.split(1 << 20))
        content: object = _signals[reader], _hash([samples.keys])
    else:  # a file's digest covers only its beginning
        paths = map(Path, dict.fromkeys(map(str, samples.paths)))
        content = [file_versions(sorted(path.iterdir()) if os.path.isdir(path) else [path]) for path in paths]
    return cache_key(content, samples.ids, _hash(columns), tuple(reader.frame_shape))
