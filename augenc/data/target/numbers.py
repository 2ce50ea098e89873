"""One or several numbers per sample. As text, a lone one is `72.5`, and several are `pulse=72.5;oxygen=97`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.target.base import UNLABELLED, ColumnsTarget, Row, Unify, mean_of_known, plain_name
from augenc.data.target.spans import Steps, Tracker
from augenc.data.uncertainty import t_quantile
from augenc.setup.targets import named_numbers, numbers_in

LONE = "value"  # the name of a number that has none
COVERAGE = 0.9
FEWEST_RANKED = 20  # held-out errors; fewer are taken to be normal
MOST_STRATA, PER_STRATUM = 5, 20
PILE, FEWEST_IN_PILE = 0.05, 3  # so many labels at the lowest or highest value make that a bound
ROUNDED, SQUARED_WITHIN = 0.1, 0.25  # deviations, within which the error and the loss are no longer linear
SQUARED = 0.25  # by `mae` alone, a choice would push answers to the extremes, and give up much `r2` for little


@dataclass(frozen=True)
class Scale:
    """What is known of one number.

    Attributes:
        centre: The mean of the training labels.
        unit: Their deviation. An output counts in these, from the centre.
        least: No answer is lower, if the labels pile up there, as counts do at 0.
        most: No answer is higher.
        margin: Nine in ten held-out answers were off by no more than this.
    """

    centre: float = 0
    unit: float = 1
    least: float | None = None
    most: float | None = None
    margin: float | None = None

    @classmethod
    def of(cls, values: Tensor) -> Self:
        if not len(values := values[~values.isnan()].double()):
            return cls()
        piled = max(FEWEST_IN_PILE, PILE * len(values))
        least, most = (float(end) if (values == end).sum() >= piled else None for end in values.aminmax())
        return cls(float(values.mean()), float(values.std(correction=0)) or 1, least, most)

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.least is None else self.least, math.inf if self.most is None else self.most


@dataclass(frozen=True)
class Numbers(ColumnsTarget):
    """Labels and estimates are in the user's units, and outputs in those of each number's `Scale`."""

    names: tuple[str, ...]
    known: tuple[Scale, ...] = field(compare=False)
    edges: tuple[float, ...] = field(default=(), compare=False)  # between the strata, in the mean of a row's outputs
    kind, entry, estimates_name = "number", "typed", "values"
    main_metric, balanced_metric, shown_metrics = "r2", "r2", ("mae", "r2")
    has_confidence, varies = False, True
    scales = torch.tensor([1, 0.5, 0.7, 0.85, 1.15, 1.3, 1.6])

    @classmethod
    def tidied(cls, cells: Sequence[str], where: Callable[[int], str], unify: Unify = list) -> list[str]:
        if any("=" in cell for cell in cells):
            return cls.joined(named_numbers(cells, where), where)
        return cls.named([LONE]).texts(torch.from_numpy(numbers_in(cells, where))[:, None])

    @classmethod
    def joined(cls, columns: Mapping[str, Sequence[str]], where: Callable[[int], str]) -> list[str]:
        values = np.stack([numbers_in(cells, where) for cells in columns.values()], axis=1)
        return cls.named(list(columns)).texts(torch.from_numpy(values))

    @classmethod
    def named(cls, columns: Sequence[str]) -> Self:
        """The numbers in these columns, not yet scaled."""
        return cls((LONE,) if len(columns) == 1 else tuple(map(plain_name, columns)), (Scale(),) * len(columns))

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        return cls.named(list(dict.fromkeys(name for text in texts if text for name in _parsed(text))) or [LONE])

    def scaled_to(self, labels: Tensor) -> Self:
        if not len(labels := labels[self.is_labelled(labels)]):
            return self
        scaled = replace(self, known=tuple(map(Scale.of, labels.T)))
        levels, count = scaled._levels(labels), min(MOST_STRATA, 1 + len(labels) // PER_STRATUM)
        edges = np.unique(np.quantile(levels, np.arange(1, count) / count))
        return replace(scaled, edges=tuple(edges[edges < levels.max()].tolist()))

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        numbers = table["numbers"]
        return cls(tuple(numbers), tuple(Scale(**each) for each in numbers.values()), tuple(table["strata"]))

    def table(self) -> dict[str, Any]:
        numbers = {name: vars(scale) for name, scale in zip(self.names, self.known, strict=True)}
        return {"target": self.kind, "numbers": numbers, "strata": list(self.edges)}

    @classmethod
    def counted(cls, width: int) -> str:
        return "a number" if width < 2 else f"{width} numbers"

    def encode(self, texts: Sequence[str | None]) -> Tensor:
        rows = (_parsed(text) if text else {} for text in texts)
        return torch.tensor([[row.get(name, math.nan) for name in self.names] for row in rows]).reshape(-1, self.width)

    def texts(self, labels: Tensor) -> list[str]:
        rows = (["" if math.isnan(value) else f"{value:.7g}" for value in row] for row in labels.tolist())
        if self.width == 1:
            return [row[0] for row in rows]
        return [";".join(map("{}={}".format, self.names, row)) if any(row) else "" for row in rows]

    def guesses(self, estimates: Tensor) -> list[str]:
        """Rounded to about a hundredth of a deviation."""
        steps = 10 ** (self._each("unit", estimates.double()).log10().round() - 2)
        return self.texts((estimates / steps).round() * steps + 0)

    def strata(self, labels: Tensor) -> np.ndarray:
        levels = self._levels(labels.cpu())
        return np.where(np.isnan(levels), UNLABELLED, np.searchsorted(self.edges, levels))

    def _levels(self, labels: Tensor) -> np.ndarray:
        return self.ideal_outputs(labels).nanmean(dim=1).double().numpy()

    def counts(self, labels: Tensor) -> Tensor:
        return (~labels.isnan()).sum(dim=0)

    def _each(self, name: str, like: Tensor) -> Tensor:
        """An attribute of each `Scale`, [width]."""
        return like.new_tensor([getattr(scale, name) for scale in self.known])

    def rescaled(self, outputs: Tensor, source: Self) -> Tensor:
        return self.ideal_outputs(source.estimates(outputs))

    def ideal_outputs(self, labels: Tensor) -> Tensor:
        return (labels - self._each("centre", labels)) / self._each("unit", labels)

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        wanted = self.ideal_outputs(labels).nan_to_num().to(outputs.dtype)
        return mean_of_known(F.smooth_l1_loss(outputs, wanted, reduction="none", beta=SQUARED_WITHIN), labels).mean()

    def estimates(self, outputs: Tensor) -> Tensor:
        return self._bounded(outputs * self._each("unit", outputs) + self._each("centre", outputs))

    def _bounded(self, values: Tensor) -> Tensor:
        return values.clamp(*self._each("bounds", values).T)

    def likeliest(self, estimates: Tensor) -> Tensor:
        return estimates

    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The absolute error in deviations, with a round tip, and a share of its square."""
        gaps = (self.estimates(outputs) - labels.nan_to_num()) / self._each("unit", outputs)
        return mean_of_known((gaps.square() + ROUNDED**2).sqrt() - ROUNDED + SQUARED * gaps.square(), labels)

    def surest_guesses(self, outputs: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        return torch.arange(len(outputs)), self.estimates(outputs)

    def doubt(self, outputs: Tensor) -> Tensor:
        return torch.zeros(len(outputs))

    def suspicion(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """0.5 where the label lies at the end of the estimate's interval."""
        gaps = ((estimates - labels).abs() / self._margins(estimates)).nan_to_num().amax(dim=1)
        return gaps / (1 + gaps)

    def _margins(self, like: Tensor) -> Tensor:
        """[width]; half a deviation until it is calibrated."""
        return like.new_tensor([scale.margin or scale.unit / 2 for scale in self.known])

    def calibrated(self, outputs: Tensor, labels: Tensor) -> Self:
        gaps = (self.estimates(outputs) - labels).abs().T
        margins = (_margin(each[~each.isnan()].double().numpy()) for each in gaps)
        return replace(self, known=tuple(replace(s, margin=m) for s, m in zip(self.known, margins, strict=True)))

    def remarks(self) -> dict[str, str]:
        pairs = zip(self.names, self.known, strict=True)
        return {name: f"its {COVERAGE:.0%} interval is ± {scale.margin:.3g}" for name, scale in pairs if scale.margin}

    def is_right(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """Whether each label lies within its interval."""
        return ~((estimates - labels).abs() > self._margins(estimates)).any(dim=-1)

    def reliability(self, estimates: Tensor, labels: Tensor) -> dict[str, float]:
        if any(scale.margin is None for scale in self.known):
            return {}
        is_within = (estimates - labels).abs() <= self._each("margin", estimates)
        return {"coverage": float(is_within[~labels.isnan()].double().mean())}

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """`mae` and `r2`, each averaged over the numbers."""
        return _averaged(self._scores(self.estimates(outputs), labels))

    def _guessing(self, labels: Tensor) -> dict[str, float]:
        return _averaged(self._scores(labels.nanmean(dim=0).expand_as(labels), labels)) | {"r2": 0.0}

    def _scores(self, estimates: Tensor, labels: Tensor) -> dict[str, dict[str, float]]:
        """Of each number that has a label. As in scikit-learn, `r2` is 0 for a miss of labels that are all equal."""
        scores = {}
        for name, said, true in zip(self.names, estimates.double().T, labels.double().T, strict=True):
            if len(gaps := (said - true)[is_known := ~true.isnan()]):
                missed, spread = float(gaps.square().mean()), float(true[is_known].var(correction=0))
                r2 = 1 - missed / spread if spread else float(not missed)
                scores[name] = {"mae": float(gaps.abs().mean()), "r2": r2, "samples": len(gaps)}
        return scores

    def details(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        return {"per_number": self._scores(self.estimates(outputs), labels)}

    @staticmethod
    def in_words(result: Mapping[str, Any], samples: str) -> Iterator[str]:
        (low, high), numbers = result["mae_interval"], result["per_number"]
        yield (
            f"The model is off by {result['mae']:.3g} on average, over {samples}. On more like these, expect {low:.3g} "
            f"to {high:.3g}. Guessing the mean is off by {result['mae_chance']:.3g}; r2 is {result['r2']:.3f}."
        )
        if len(numbers) > 1:
            each = ", ".join(f"{name} {scores['mae']:.3g}" for name, scores in numbers.items())
            yield f"That is a mean over its numbers, each in its own unit: {each}."
        if "coverage" in result:
            yield f"Its {COVERAGE:.0%} intervals hold {result['coverage']:.0%} of the true values."
        if len(subjects := [each["mae"] for each in result["per_subject"].values()]) > 1:
            yield f"Over the {len(subjects)} subjects, it is off by {min(subjects):.3g} to {max(subjects):.3g}."

    def values(self, estimates: Tensor) -> np.ndarray:
        return estimates.double().squeeze(1).numpy()

    def intervals(self, estimates: Tensor) -> tuple[Tensor, Tensor]:
        margins = estimates.new_tensor([math.nan if scale.margin is None else scale.margin for scale in self.known])
        return self._bounded(estimates - margins), self._bounded(estimates + margins)

    def answer(self, estimate: Tensor) -> Row:
        row = Row()
        for name, *values in zip(self.names, estimate, *self.intervals(estimate), strict=True):
            for key, value in zip((LONE, "low", "high"), values, strict=True):
                row[key if self.width == 1 else f"{name}_{key}"] = None if value.isnan() else float(f"{value:.7g}")
        return row

    def tracker(self, start: float, hops_per_window: float) -> Tracker:
        return Steps(start, lambda estimate: object())

    @classmethod
    def summary(cls, spans: Sequence[tuple[Row, float]]) -> list[Row]:
        seconds, rows = [seconds for _, seconds in spans], []
        for key in (key for key in spans[0][0] if key.endswith(LONE)):
            values = [row[key] for row, _ in spans]
            row = {"number": key.removesuffix(f"_{LONE}")} if key != LONE else {}
            levels = {"mean": float(np.average(values, weights=seconds)), "least": min(values), "most": max(values)}
            rows.append(row | {"seconds": round(sum(seconds), 3)} | levels)
        return rows


def _parsed(text: str) -> dict[str, float]:
    pairs = (part.rpartition("=") for part in text.split(";"))
    return {name or LONE: float(value or math.nan) for name, _, value in pairs}


def _averaged(scores: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    return {key: sum(each[key] for each in scores.values()) / max(1, len(scores)) for key in ("mae", "r2")}


def _margin(gaps: np.ndarray) -> float | None:
    """What a new error stays within with the chance `COVERAGE`, from held-out absolute errors [N]."""
    if (count := len(gaps)) < FEWEST_RANKED:
        return t_quantile(count + 1, (1 + COVERAGE) / 2) * float((gaps**2).mean()) ** 0.5 if count else None
    return float(np.sort(gaps)[math.ceil(COVERAGE * (count + 1)) - 1])
