"""What a config would train on."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from augenc.config.resolve import ConfigLike, check_modality, resolve
from augenc.config.tables import Overrides
from augenc.data.dataset import Corpus
from augenc.data.opening import open_dataset, require_known_target
from augenc.data.splits import TEST_SHARE, VAL_SHARE
from augenc.errors import AugencError
from augenc.evaluation.divisions import FEWEST_TEST_GROUPS
from augenc.setup.names import SPLITS
from augenc.training.assembly import assemble

log = logging.getLogger("augenc")

SHARES = {"train": 1 - VAL_SHARE - TEST_SHARE, "val": VAL_SHARE, "test": TEST_SHARE}
SHOWN_CLASSES = 12


def inspect(config: ConfigLike, overrides: Overrides = (), items: bool = False, decode: bool = True) -> dict[str, Any]:
    """Check a config and read its data, without training.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        overrides: As with `--set`.
        items: Also describe each file.
        decode: False counts the listed videos or images without opening them.
    """
    resolved, registry = resolve(config, overrides)
    if not decode and (listing := (dataset := open_dataset(registry, resolved.data)).listing()):
        check_modality(registry, resolved, dataset.modality)
        counts = Counter(listing[1])
        splits = {name: counts[name] for name in SPLITS if counts[name]}
        return {"modality": dataset.modality, "classes": listing[0], "splits": splits} | (
            {"target": kind} if (kind := resolved.data.options.get("target")) else {}
        )
    parts = assemble(resolved, registry)
    corpus = parts.corpus
    try:
        require_known_target(corpus, resolved.data.options)
    except AugencError as question:  # the data is still worth a look
        log.warning(str(question))
    for warning in _split_warnings(corpus, parts.dataset.has_automatic_split()):
        log.warning(warning)
    accounts = {"files": corpus.file_account(), **corpus.accounts}
    summary = {
        "modality": corpus.spec.modality,
        "input": list(corpus.spec.sample_shape),
        "target": corpus.target.kind,
        "classes": list(corpus.target.names),
        "splits": {name: len(samples) for name, samples in corpus.splits.items() if len(samples)},
        "tokens": ["cls", "features", *parts.views.encoded],
        "augmentations": [step.id for step in parts.views.steps],
        "features": parts.encoder.features,
        "parameters": sum(parameter.numel() for parameter in parts.encoder.parameters()),
        "padded": sum(int((samples.lengths < corpus.spec.span).sum()) for samples in corpus.splits.values()),
        "skipped": [asdict(skipped) for skipped in corpus.skipped],
        "accounts": {unit: account.summary() for unit, account in accounts.items()},
    }
    if corpus.spec.channel_names:
        summary["channels"] = list(corpus.spec.channel_names)
    return summary | {"items": corpus.items} if items else summary


def _split_warnings(corpus: Corpus, automatic: bool) -> Iterator[str]:
    labels = {name: samples.labelled().labels for name, samples in corpus.splits.items()}
    if not (total := sum(map(len, labels.values()))):
        return
    shares = {name: len(labels[name]) / total for name in SPLITS}
    # A small data set has too few subjects to spare one for validation, which costs no score its meaning.
    judged = [name for name in SPLITS if name != "val" or shares[name]]
    if automatic and any(not 0.5 <= shares[name] / SHARES[name] <= 2 for name in judged):
        found, meant = ("/".join(f"{100 * of[name]:.0f}" for name in SPLITS) for of in (shares, SHARES))
        yield (
            f"The automatic split into train, val and test is {found}, far from {meant}: there are few subjects or "
            "files, or they differ in size. Try another data.split_seed, or give the split yourself."
        )
    present = {
        name: set(corpus.target.counts(found).nonzero()[:, 0].tolist()) for name, found in labels.items() if len(found)
    }
    is_folded = automatic and 0 < len(set(corpus.splits["test"].subjects) - {""}) < FEWEST_TEST_GROUPS
    for name, own in present.items():
        if name == "test" and is_folded:  # every subject is then scored
            continue
        if lacking := [corpus.target.names[number] for number in sorted(set().union(*present.values()) - own)]:
            named = ", ".join(lacking[:SHOWN_CLASSES]) + ", ..." * (len(lacking) > SHOWN_CLASSES)
            effect = "they cannot be learned" if name == "train" else "its scores say nothing about them"
            yield f"The {name} split lacks {len(lacking)} of the {corpus.target} ({named}), so {effect}."
