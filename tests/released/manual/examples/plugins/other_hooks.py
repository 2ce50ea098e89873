import torch
from torch import nn

import augenc


class Flat(augenc.Backbone):
    """One hidden layer on the flattened input."""

    name = "flat"

    def __init__(self, options, spec):
        super().__init__(options, spec)
        self.features = 64
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(spec.sample_shape).numel(), 64), nn.ReLU())

    def forward(self, x):
        return self.layers(x)


class Prefixed(augenc.MediaDataset):
    """Files such as swipe-001.mp4, whose names start with their class."""

    name = "prefixed"

    def items(self):
        return [augenc.Item(file, label=file.name.split("-")[0]) for file in sorted(self.path.glob("*-*.*"))]


class Headless(augenc.Objective):
    """InfoNCE on the features themselves."""

    name = "headless"

    def forward(self, encoder, views, labels):
        first, second = encoder(torch.cat([view.data for view in views])).chunk(2)
        return {"loss": augenc.info_nce(first, second)}


class NearestMean(augenc.Protocol):
    """Each test sample takes the class whose mean feature is nearest."""

    name = "nearest_mean"

    def run(self, task):
        train = task.features(task.train)
        means = torch.stack([train[task.train.labels == n].mean(dim=0) for n in range(len(task.corpus.classes))])
        return augenc.classification_scores(-torch.cdist(task.features(task.test), means).cpu(), task.test.labels)
