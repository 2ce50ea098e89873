"""A first config for sensor data: sample the training signal for `setup.timing`, and fill in the template."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from statistics import median
from typing import Any, cast

import numpy as np
import torch

from augenc.data.dataset import Corpus, Dataset
from augenc.data.splits import assign_splits, split_options
from augenc.data.target import Numbers, kind_of
from augenc.errors import AugencError
from augenc.modalities.recipes import render_toml
from augenc.modalities.sensor.dataset import SensorDataset, rows_of
from augenc.modalities.sensor.recording import Recording, Stretch, are_numbers
from augenc.modalities.sensor.resampling import segments_of
from augenc.modalities.sensor.track import measured_rate
from augenc.plugin.component import Recipe
from augenc.seeds import derive_seed
from augenc.setup.timing import LONG_WINDOW, SHORT_WINDOW, Piece, Pieces, steady_steps, timing_of

PER_CLASS, MOST_CHANNELS = 32, 64  # of the pieces
SHORTEST, LONGEST = 8, 1 << 18  # samples of a piece
BANDS_PER_DOUBLING, MOST_BANDS = 10, 640  # of the window; of all channels together
SMALLEST_BATCH = 16


def sensor_recipe(dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
    """Choose the windows, augmentations and backbones for a data set whose keys for reading are complete."""
    if not isinstance(dataset, SensorDataset):
        return _recipe_for_whole_series(dataset.open(test=False))
    pieces = training_pieces(dataset)
    timing = timing_of(pieces, given.get("rate"))
    window = given.get("window", timing.window)
    keys = timing.keys(window, pieces.rate)
    data = {key: value for key, (value, _) in keys.items()}
    corpus = dataset.with_keys({key: value for key, value in data.items() if key not in given}).open(test=False)
    assert corpus.normalization
    spec, samples, quietest = corpus.spec, len(corpus.pretraining), float(corpus.normalization[1].min())
    has_vectors, bands = _has_vectors(spec.channel_names), _bands(window, spec.channels)
    fields = {"has_vectors": has_vectors, "bands": bands, "stages": None, "varies": corpus.target.varies}
    tables = render_toml(__package__, "recipe", quietest=quietest, **fields)
    found = f"{samples} windows to train on, with {spec.channels} channels recorded at {pieces.rate:.5g} Hz"
    found = "\n".join([found, *timing.reasons(window, pieces.rate)])
    comments = {key: comment for key, (_, comment) in keys.items() if comment}
    batch, lr = (64, 3e-3) if device == "cpu" else (256, 2e-3)
    batch = min(batch, max(SMALLEST_BATCH, batch * LONG_WINDOW // window))  # or a step would take too long
    return Recipe(found, samples, corpus.target.width, data, tables, comments, batch, lr, evaluate_batch_size=512)


def _recipe_for_whole_series(corpus: Corpus) -> Recipe:
    """For arrays. A sample's class may show only over all of it, so the backbone gets the stages to see that far."""
    assert corpus.normalization
    window, samples, quietest = corpus.spec.span, len(corpus.pretraining), float(corpus.normalization[1].min())
    keys = {"bands": _bands(window, corpus.spec.channels), "stages": int(np.clip(round(math.log2(window / 10)), 3, 5))}
    tables = render_toml(
        __package__, "recipe", has_vectors=False, quietest=quietest, varies=corpus.target.varies, **keys
    )
    return Recipe(
        f"{samples} series to train on", samples, corpus.target.width, {}, tables, lr=3e-3, evaluate_batch_size=512
    )


def training_pieces(dataset: SensorDataset) -> Pieces:
    """Draw pieces of each class from the train split, at their recorded rate. It reads the recordings once."""
    segments: list[Stretch] = []
    rates: list[float] = []
    drawn: dict[str, list[tuple[int, int, Piece]]] = defaultdict(list)  # by label: a random key, the segment, a piece
    varies, steady = kind_of(dataset.options).varies, list[float]()
    for number, (segment, rate) in enumerate(_segments_at_own_rate(dataset, steady)):
        signal = segment.signal[:, :: math.ceil(segment.signal.shape[1] / MOST_CHANNELS)]
        for start, stop, label in [(0, len(signal), "")] if varies else segment.stretches:
            for first in range(start, stop - SHORTEST + 1, LONGEST):
                piece = Piece(signal[first : min(first + LONGEST, stop)].copy(), rate, (stop - start) / rate)
                drawn[label].append((derive_seed("piece", number, first), number, piece))
            drawn[label] = sorted(drawn[label], key=lambda entry: entry[0])[: 2 * PER_CLASS]
        segments.append(replace(segment, signal=np.empty(0)))
        rates.append(rate)
    if not (every := [piece for *_, piece in chain(*drawn.values())]):
        raise AugencError(
            f"No recording in {dataset.path} has {SHORTEST} rows in a row with rising times and one label. Check the "
            "clock and the labels with `augenc inspect`, and that the rows run from old to new."
        )
    options = split_options(dataset.options)
    splits = assign_splits(rows_of(segments, dataset.options, by_file=options.replaces_split), options)
    in_train = {label: [piece for _, n, piece in found if splits[n] == "train"] for label, found in drawn.items()}
    classes = [in_train[label][:PER_CLASS] for label in sorted(in_train) if label and in_train[label]]
    pieces = Pieces.of(classes if len(classes) > 1 else [list(chain(*in_train.values())) or every], rates)
    return replace(pieces, steady=median(steady)) if steady else pieces


def _segments_at_own_rate(dataset: SensorDataset, steady: list[float]) -> Iterator[tuple[Stretch, float]]:
    """Each segment with its rate. For each recording with numbers, `steady` gets the seconds for which they are so."""
    for recording in dataset.recordings():
        if not isinstance(recording, Recording):
            continue
        if rate := max(measured_rate(stream.times) for stream in recording.streams):
            if are_numbers(numbers := cast(Any, recording.labels)):
                steady.append(steady_steps(numbers.to_numpy()) / (measured_rate(recording.streams[0].times) or rate))
                recording = replace(
                    recording,
                    labels="".join(Numbers.named(list(numbers)).texts(torch.tensor([numbers.mean().tolist()]))),
                )
            segments, _ = segments_of(recording, rate, dataset.options.longest_gap, SHORTEST)
            yield from ((segment, rate) for segment in segments)


def _bands(window: int, channels: int) -> int | None:
    """The `bands` of the statistics for a long window, whose rhythms outlast the backbone's reach; else None."""
    if window < LONG_WINDOW:
        return None
    doublings = round(math.log2(window / SHORT_WINDOW))
    return max(BANDS_PER_DOUBLING, min(BANDS_PER_DOUBLING * (1 + doublings), MOST_BANDS // channels))


def _has_vectors(channels: tuple[str, ...]) -> bool:
    """Whether the channels are named as threes of x, y and z, such as acc_x, acc_y, acc_z."""
    triples = [channels[first : first + 3] for first in range(0, len(channels), 3)]
    return len(channels) % 3 == 0 and all(
        any(x[:n] + "y" + x[n + 1 :] == y and x[:n] + "z" + x[n + 1 :] == z for n in range(len(x)) if x[n] == "x")
        for x, y, z in triples
    )
