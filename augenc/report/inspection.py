"""What a config would train on."""

from dataclasses import asdict
from typing import Any

from augenc.config.resolve import ConfigLike, load_config
from augenc.config.tables import Overrides
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble


def inspect(config: ConfigLike, overrides: Overrides = (), items: bool = False) -> dict[str, Any]:
    """Check a config and read its data, without training.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        overrides: As with `--set`.
        items: Also describe each file.
    """
    resolved = load_config(config, overrides)
    parts = assemble(resolved, Registry(resolved.plugins))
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
    return summary | {"items": corpus.items} if items else summary
