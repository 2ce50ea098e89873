"""Any number of tags per sample. As text: `sea;sunset`, `none` for a sample without any, and `sea=?` if unknown."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.data.target.base import SUREST, UNLABELLED, ColumnsTarget, Row, Unify, mean_of_known, plain_name
from augenc.data.target.classes import IDEAL_LOGIT, calibration_error, hits, least_found, seconds_of_each
from augenc.data.target.spans import Steps, Tracker
from augenc.setup.names import natural_key
from augenc.setup.targets import marks_in, tags_in

NONE, UNKNOWN = "none", "=?"
PER_STRATUM = 8  # samples of a tag that make it one
OFFSET_STEPS = 30


@dataclass(frozen=True)
class Tags(ColumnsTarget):
    """Labels are 1, 0 or NaN for each tag; outputs are logits; estimates are each tag's own probability."""

    names: tuple[str, ...]
    thresholds: tuple[float, ...] = field(compare=False)  # a tag is answered above its own
    rarest_first: tuple[int, ...] = field(default=(), compare=False)  # a sample's stratum is the first that it has
    kind, entry = "tags", "several"
    main_metric, balanced_metric, shown_metrics = "map", "map", ("map", "macro_f1")

    @classmethod
    def tidied(cls, cells: Sequence[str], where: Callable[[int], str], unify: Unify = list) -> list[str]:
        rows = tags_in(cells)
        words = [word.removesuffix(UNKNOWN) for word in chain(*filter(None, rows))]
        usual = dict(zip(words, unify(words), strict=True))
        usual |= {word + UNKNOWN: name + UNKNOWN for word, name in usual.items()}
        return ["" if row is None else _text(map(usual.__getitem__, row)) for row in rows]

    @classmethod
    def joined(cls, columns: Mapping[str, Sequence[str]], where: Callable[[int], str]) -> list[str]:
        def text(marks: Mapping[str, bool | None]) -> str:
            return _text(plain_name(name) + UNKNOWN * (not mark) for name, mark in marks.items() if mark is not False)

        return [text(marks) if set(marks.values()) != {None} else "" for marks in marks_in(columns, where)]

    @classmethod
    def merged(cls, one: str, other: str) -> str:
        return _text([*one.split(";"), *other.split(";")])

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        words = {word for text in set(texts) if text for word in text.split(";") if not word.endswith(UNKNOWN)}
        return cls(names := tuple(sorted(words - {NONE}, key=natural_key)), (0.5,) * len(names))

    def scaled_to(self, labels: Tensor) -> Self:
        counts = self.counts(labels)
        return replace(
            self, rarest_first=tuple(k for k in counts.argsort(stable=True).tolist() if counts[k] >= PER_STRATUM)
        )

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        return cls(tuple(table["tags"]), tuple(table["thresholds"]), tuple(table["strata"]))

    def table(self) -> dict[str, Any]:
        lists = {"tags": self.names, "thresholds": self.thresholds, "strata": self.rarest_first}
        return {"target": self.kind} | {key: list(values) for key, values in lists.items()}

    @classmethod
    def counted(cls, width: int) -> str:
        return f"{width} tag{'s' * (width > 1)}" * (width > 0)

    def encode(self, texts: Sequence[str | None]) -> Tensor:
        labels, index = np.zeros((len(texts), self.width), np.float32), {n: k for k, n in enumerate(self.names)}
        for row, text in zip(labels, texts, strict=True):
            row[:] = 0 if text else math.nan
            for word in (text or "").split(";"):
                if (place := index.get(word.removesuffix(UNKNOWN))) is not None:
                    row[place] = math.nan if word.endswith(UNKNOWN) else 1
        return torch.from_numpy(labels)

    def texts(self, labels: Tensor) -> list[str]:
        def text(row: list[float]) -> str:
            return _text(name + UNKNOWN * math.isnan(mark) for name, mark in zip(self.names, row, strict=True) if mark)

        return ["" if all(map(math.isnan, row)) else text(row) for row in labels.tolist()]

    def strata(self, labels: Tensor) -> np.ndarray:
        has = F.pad(labels.cpu()[:, list(self.rarest_first)] == 1, (0, 1), value=True)
        return has.byte().argmax(dim=1).where(self.is_labelled(labels.cpu()), UNLABELLED).numpy()

    def counts(self, labels: Tensor) -> Tensor:
        return (labels == 1).sum(dim=0)

    def ideal_outputs(self, labels: Tensor) -> Tensor:
        return IDEAL_LOGIT * (labels - 0.5)

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        wanted = self.chances(labels, smoothing / max(2, self.width)).nan_to_num().to(outputs.dtype)
        losses = F.binary_cross_entropy_with_logits(outputs, wanted, reduction="none")
        return self.width * mean_of_known(losses, labels).mean()

    def estimates(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def likeliest(self, estimates: Tensor) -> Tensor:
        return (estimates > estimates.new_tensor(self.thresholds)).float()

    def errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The Brier score, summed over the tags."""
        return self.width * mean_of_known((self.estimates(outputs) - labels.nan_to_num()).square(), labels)

    def offset(self, outputs: Tensor, labels: Tensor, log_shares: Tensor) -> Tensor:
        """Each tag's probabilities then add up to about its count."""
        offset, is_known = torch.zeros(self.width), ~labels.isnan()
        for _ in range(OFFSET_STEPS):  # Newton's method, with a normal prior
            chances = (outputs + offset).sigmoid() * is_known
            slope, curvature = (labels - chances).nansum(dim=0) - offset, (chances * (1 - chances)).sum(dim=0) + 1
            offset = offset + (slope / curvature).clamp(-0.5, 0.5)
        return offset

    def surest_guesses(self, outputs: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Each tag goes to as large a share as it has among the known labels, and the middle of the rest is unknown."""
        ranks = (outputs.argsort(dim=0, descending=True).argsort(dim=0) + 0.5) / max(1, len(outputs))
        shares = known.nanmean(dim=0)
        labels = torch.where(ranks < SUREST * shares, 1, torch.where(1 - ranks < SUREST * (1 - shares), 0, math.nan))
        return (rows := self.is_labelled(labels).nonzero()[:, 0]), labels[rows]

    def doubt(self, outputs: Tensor) -> Tensor:
        return -outputs.abs().amin(dim=1)

    def suspicion(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """By the tag that is likeliest to be wrong."""
        return (estimates - labels).abs().nan_to_num().amax(dim=1)

    def calibrated(self, outputs: Tensor, labels: Tensor) -> Self:
        return replace(self, thresholds=tuple(_threshold(*pair) for _, *pair in self._columns(outputs, labels)))

    def remarks(self) -> dict[str, str]:
        return {name: f"it is given above {level:.2f}" for name, level in zip(self.names, self.thresholds, strict=True)}

    def chances(self, labels: Tensor, doubt: float) -> Tensor:
        return labels * (1 - doubt) + doubt / 2

    def confidence(self, estimates: Tensor) -> Tensor:
        return estimates.where(self.likeliest(estimates) == 1, 1 - estimates).prod(dim=-1)

    def is_right(self, estimates: Tensor, labels: Tensor) -> Tensor:
        """Whether every tag is."""
        return ((self.likeliest(estimates) == labels) | labels.isnan()).all(dim=-1)

    def reliability(self, estimates: Tensor, labels: Tensor) -> dict[str, float]:
        chances, marks = (each[~labels.isnan()] for each in (estimates, labels))
        return {"calibration_error": calibration_error(torch.stack([1 - chances, chances], dim=1), marks.long())}

    def _columns(self, outputs: Tensor, labels: Tensor) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each tag: its name, and its probabilities and marks where those are known."""
        for name, chances, marks in zip(self.names, self.estimates(outputs.double()).T, labels.T, strict=True):
            yield name, chances[is_known := ~marks.isnan()].numpy(), marks[is_known].numpy() == 1

    def _scores(self, outputs: Tensor, labels: Tensor) -> dict[str, dict[str, Any]]:
        from sklearn.metrics import average_precision_score  # slow to import

        scores = {}
        for (name, chances, marks), threshold in zip(self._columns(outputs, labels), self.thresholds, strict=True):
            said = chances > threshold
            right, true, answered = (int(each.sum()) for each in (said & marks, marks, said))
            scores[name] = {
                "average_precision": float(average_precision_score(marks, chances)) if true else None,
                "f1": 2 * right / (true + answered) if true + answered else None,
                **hits(right, true, answered),
            }
        return scores

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """`map` over the tags that occur, and `macro_f1` over those that occur or are predicted."""
        scores = self._scores(outputs, labels).values()
        known = ([each[key] for each in scores if each[key] is not None] for key in ("average_precision", "f1"))
        return {name: sum(own) / max(1, len(own)) for name, own in zip(self.shown_metrics, known, strict=True)}

    def _guessing(self, labels: Tensor) -> dict[str, float]:
        """For F1, the best guess gives every tag to every sample."""
        shares = labels.nanmean(dim=0)[self.counts(labels) > 0]
        each = {"map": shares, "macro_f1": 2 * shares / (1 + shares)}
        return {name: float(values.mean().nan_to_num()) for name, values in each.items()}

    def details(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        all_right = float(self.is_right(self.estimates(outputs), labels).double().mean())
        return {"per_tag": self._scores(outputs, labels), "all_right": all_right}

    @staticmethod
    def in_words(result: Mapping[str, Any], samples: str) -> Iterator[str]:
        low, high = result["map_interval"]
        yield (
            f"The model's mean average precision is {result['map']:.3f} on {samples}. On more like these, expect "
            f"{low:.3f} to {high:.3f}. Guessing gets {result['map_chance']:.3f}."
        )
        yield f"All the tags are right on {result['all_right']:.0%} of them; macro F1 is {result['macro_f1']:.3f}."
        yield from least_found(result["per_tag"], result["macro_f1"])

    def values(self, estimates: Tensor) -> np.ndarray:
        return self.likeliest(estimates).long().numpy()

    def answer(self, estimate: Tensor) -> Row:
        given = sorted(
            compress(zip(estimate.tolist(), self.names, strict=True), self.likeliest(estimate)), reverse=True
        )
        return {"labels": [name for _, name in given], "confidences": [chance for chance, _ in given]}

    def tracker(self, start: float, hops_per_window: float) -> Tracker:
        thresholds = np.array(self.thresholds)
        return Steps(start, lambda estimate: (estimate > thresholds).tobytes(), 1 | round(hops_per_window))

    @classmethod
    def summary(cls, spans: Sequence[tuple[Row, float]]) -> list[Row]:
        return seconds_of_each([(row["labels"] or [NONE], seconds) for row, seconds in spans])


def _text(words: Iterable[str]) -> str:
    return ";".join(sorted({word for word in words if word.lower() != NONE}, key=natural_key)) or NONE


def _threshold(chances: np.ndarray, marks: np.ndarray) -> float:
    """Where held-out F1 is best, halfway to the next lower probability. 0.5 if the tag never or always occurs."""
    from sklearn.metrics import precision_recall_curve  # slow to import

    if marks.all() or not marks.any():
        return 0.5
    precision, recall, levels = precision_recall_curve(marks, chances)
    best = int((precision * recall / (precision + recall).clip(min=1e-12))[:-1].argmax())
    return float((levels[best] + chances[chances < levels[best]].max(initial=0)) / 2)
