"""The MLP that CPC for activity recognition trains on frozen features."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.probes import Labelled, scaling
from augenc.plugin.component import Options
from augenc.seeds import seeded_globals

WIDTHS, DROPOUT = (256, 128), 0.2
DECAY, DECAY_EVERY = 0.8, 25


class MlpOptions(Options):
    epochs: int = Field(50, gt=0, description="The paper has 150.")
    batch_size: int = Field(256, ge=2, description="The paper has 64.")
    lr: float = Field(5e-4, gt=0, description="Adam's rate; × 0.8 every 25 epochs.")


def fit_mlp(
    train: Labelled, val: Labelled | None, classes: int, options: MlpOptions, seed: int, steps: int | None = None
) -> Callable[[Tensor], Tensor]:
    """Features [N, D] -> logits on the CPU, from the epoch with the best macro F1 on `val`, or else the last.

    `steps` replaces the epochs by a number of steps at a constant rate, to compare sets of different sizes.
    """
    mean, std = scaling(train[0])
    features, labels = (train[0] - mean) / std, train[1].to(mean.device)
    batch_size = min(options.batch_size, len(labels))

    @torch.no_grad()
    def predict(queries: Tensor) -> Tensor:
        return model.eval()((queries - mean) / std).cpu()

    with seeded_globals(seed, "mlp", device=mean.device):
        model = nn.Sequential()
        for inputs, width in zip((features.shape[1], *WIDTHS), WIDTHS, strict=False):
            model.extend([nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(DROPOUT)])
        model.append(nn.Linear(WIDTHS[-1], classes)).to(mean.device)
        optimizer = torch.optim.Adam(model.parameters(), options.lr, fused=True)
        best_score, best_state = -1.0, model.state_dict()
        per_epoch = len(labels) // batch_size
        total = steps or options.epochs * per_epoch
        for epoch, done in enumerate(range(0, total, per_epoch)):
            optimizer.param_groups[0]["lr"] = options.lr * (1 if steps else DECAY ** (epoch // DECAY_EVERY))
            model.train()
            for rows in torch.randperm(len(labels)).split(batch_size)[: min(per_epoch, total - done)]:
                optimizer.zero_grad()
                F.cross_entropy(model(features[rows]), labels[rows]).backward()
                optimizer.step()
            if val and (score := classification_scores(predict(val[0]), val[1])["macro_f1"]) > best_score:
                best_score, best_state = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return predict
