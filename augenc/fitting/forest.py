"""A head of extremely randomised trees (Geurts et al., 2006). scikit-learn grows them, and tensors hold them.

So they are stored without pickles, run on any device and export to ONNX, like a linear head.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from augenc.data.target import Target
from augenc.fitting.estimators import Ridge

TREES, DEPTH, SMALLEST_LEAF = 100, 24, 2
MOST_VALUES = 2_500_000  # in all nodes together, which limits the size of the file
MOST_SAMPLES = 20_000
FILLING_DECAY = 0.01


class Forest(nn.Module):
    """The mean of the leaves that a sample reaches. The M nodes of all trees are numbered together.

    Attributes:
        depth: Of the deepest tree.
        roots: The first node of each tree, [T].
        columns: The feature that a node looks at, [M].
        thresholds: What it compares that with, [M].
        branches: The next node if the feature is at most that, and if it is more, [M, 2]. A leaf leads to itself.
        values: The outputs of each node, [M, width].
        bias: Added to the outputs, [width].
    """

    roots: Tensor
    columns: Tensor
    thresholds: Tensor
    branches: Tensor
    values: Tensor
    bias: Tensor

    def __init__(self, depth: int, **tensors: Tensor) -> None:
        super().__init__()
        self.depth, self.out_features = depth, len(tensors["bias"])
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @classmethod
    def grown(cls, features: Tensor, labels: Tensor, target: Target) -> Self:
        """Fitted on the first rows of features [N, D]."""
        from sklearn.ensemble import ExtraTreesRegressor  # slow to import

        forest = ExtraTreesRegressor(
            TREES,
            max_depth=DEPTH,
            min_samples_leaf=SMALLEST_LEAF,
            max_features="sqrt",
            max_leaf_nodes=max(2, MOST_VALUES // (2 * TREES * target.width)),
            n_jobs=torch.get_num_threads(),
            random_state=0,
        )
        features, labels = features[:MOST_SAMPLES], labels[:MOST_SAMPLES]
        if (ideal := target.ideal_outputs(labels).cpu()).isnan().any():  # the trees need every value
            ideal = ideal.where(
                ~ideal.isnan(), Ridge(target, [FILLING_DECAY]).fit(features, labels, FILLING_DECAY)(features)
            )
        forest.fit(features.cpu().numpy(), ideal.squeeze(1).numpy())
        trees = [each.tree_ for each in forest.estimators_]
        sizes = torch.tensor([tree.node_count for tree in trees])
        roots = sizes.cumsum(dim=0) - sizes

        def joined(name: str) -> Tensor:
            return torch.from_numpy(np.concatenate([getattr(tree, name) for tree in trees]))

        branches = torch.stack([joined("children_left"), joined("children_right")], dim=1)
        own, first = torch.arange(len(branches))[:, None], roots.repeat_interleave(sizes)[:, None]
        return cls(
            max(1, *(tree.max_depth for tree in trees)),
            roots=roots,
            columns=joined("feature").clamp(min=0),
            thresholds=joined("threshold").float(),
            branches=torch.where(branches < 0, own, branches + first),
            values=joined("value")[..., 0].float(),
            bias=torch.zeros(target.width),
        ).to(features.device)

    def forward(self, features: Tensor) -> Tensor:
        """[N, D] -> [N, width]."""
        nodes = self.roots.expand(features.shape[0], -1)
        for _ in range(self.depth):
            is_more = features.gather(1, self.columns[nodes]) > self.thresholds[nodes]
            nodes = self.branches.flatten()[2 * nodes + is_more.long()]
        return self.values[nodes].mean(dim=1) + self.bias
