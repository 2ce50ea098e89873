"""What a config would train on."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from augenc.config.resolve import ConfigLike, check_modality, resolve
from augenc.config.tables import Overrides
from augenc.data.splits import SPLITS
from augenc.training.assembly import assemble, make_dataset


def inspect(config: ConfigLike, overrides: Overrides = (), items: bool = False, decode: bool = True) -> dict[str, Any]:
    """Check a config and read its data, without training.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        overrides: As with `--set`.
        items: Also describe each file.
        decode: False counts the listed videos or images without opening them.
    """
    resolved, registry = resolve(config, overrides)
    if not decode and (listing := (dataset := make_dataset(registry, resolved.data)).listing()):
        check_modality(registry, resolved, dataset.modality)
        counts = Counter(listing[1])
        splits = {name: counts[name] for name in SPLITS if counts[name]}
        return {"modality": dataset.modality, "classes": listing[0], "splits": splits}
    parts = assemble(resolved, registry)
    corpus = parts.corpus
    summary = {
        "modality": corpus.spec.modality,
        "input": list(corpus.spec.sample_shape),
        "classes": corpus.classes,
        "splits": {name: len(samples) for name, samples in corpus.splits.items() if len(samples)},
        "tokens": ["cls", "features", *parts.views.encoded],
        "augmentations": [step.id for step in parts.views.steps],
        "features": parts.encoder.features,
        "parameters": sum(parameter.numel() for parameter in parts.encoder.parameters()),
        "padded": sum(int((samples.lengths < corpus.spec.span).sum()) for samples in corpus.splits.values()),
        "skipped": [asdict(skipped) for skipped in corpus.skipped],
    }
    if corpus.spec.channel_names:
        summary["channels"] = list(corpus.spec.channel_names)
    return summary | {"items": corpus.items} if items else summary
