from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from augenc.data.samples import Samples
from augenc.errors import AugencError
from augenc.evaluation.figures import as_text
from augenc.evaluation.protocol import Protocol, Task
from augenc.fitting.estimators import scaling
from augenc.fitting.features import center_views
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl
from augenc.seeds import generator

RAW_SIDE = 16  # pixels; raw frames are shrunk to this
LEGEND_UP_TO = 30  # classes


class TsneOptions(Options):
    samples: int = Field(1500, ge=4, le=20_000, description="The most test samples to show.")
    perplexity: float = Field(30, gt=0, description="t-SNE's perplexity.")


class Tsne(Protocol):
    """t-SNE of the raw input, of random weights' features and of learned ones, with the classes' silhouette."""

    name = "tsne"
    modalities = ANY
    Options = TsneOptions
    takes_folds = False

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.spaces: dict[str, np.ndarray] = {}

    def run(self, task: Task) -> dict[str, Any]:
        from sklearn.metrics import silhouette_score  # slow to import

        shown = task.test.subset(torch.randperm(len(task.test), generator=generator("tsne"))[: self.options.samples])
        self.labels, self.classes = shown.labels.numpy(), task.corpus.classes
        if not 1 < len(set(self.labels)) < len(shown):
            raise AugencError("t-SNE needs test samples of two classes, and two of one class. Add test samples.")
        features = task.features(shown).cpu()
        mean, std = scaling(features)
        space = self.spaces[task.weights] = ((features - mean) / std).numpy()
        if not task.is_baseline:
            self.spaces["raw"] = self._raw(task, shown).numpy()
        return {"silhouette": float(silhouette_score(space, self.labels))}

    def _raw(self, task: Task, samples: Samples) -> Tensor:
        spec = task.corpus.spec.model_copy(update={"size": RAW_SIDE})
        return task.encoder.normalize(center_views(samples, spec).to(task.device)).flatten(1).cpu()

    def draw(self, result: dict[str, Any], figure: Any) -> None:
        from matplotlib import colormaps
        from sklearn.manifold import TSNE

        figure.set_size_inches(13, 4.4)
        present = np.unique(self.labels)
        colors = colormaps["tab10" if len(present) <= 10 else "tab20"]
        tsne = TSNE(perplexity=min(self.options.perplexity, (len(self.labels) - 1) / 3), random_state=0)
        before = {"start": "starting weights"} if "start" in result else {"random_init": "random weights"}
        titles = {"raw": "raw input", **before, "trained": "learned"}
        for axes, (space, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
            points = tsne.fit_transform(self.spaces[space])
            dots = [
                axes.scatter(
                    *points[self.labels == k].T, s=9, color=colors(n % colors.N), marker="o^s"[n // colors.N % 3]
                )
                for n, k in enumerate(present)
            ]
            axes.set(title=title, xticks=[], yticks=[])
        if len(present) <= LEGEND_UP_TO:
            names = [as_text(self.classes[k][:24]) for k in present]
            figure.legend(dots, names, loc="outside right center", fontsize=7, markerscale=1.6)


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Tsne]
