import math

import torch
from torch import nn

import augenc


class Byol(augenc.FeatureObjective):
    """Told how two views differ, the head predicts from one what a momentum teacher makes of the other."""

    name = "my_byol"
    modalities = augenc.ANY
    takes_encodings = True

    class Options(augenc.Options):
        momentum: float = 0.9
        guards: augenc.Guards = augenc.Guards()

    def __init__(self, options, encoder, views, classes):
        super().__init__(options, encoder, views, classes)
        self.head = augenc.Head(encoder.features, views.encoded)
        self.predictor = nn.Sequential(nn.Linear(128, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 128))
        self.teacher, self.teacher_head = augenc.Teacher(encoder), augenc.Teacher(self.head)

    def teacher_targets(self, inputs):
        return self.teacher(inputs)

    def loss(self, features, draws, labels, targets):
        a, b, similarity = draws[0].params, draws[1].params, 0
        for student, own, teacher, other in ((features[0], a, targets[1], b), (features[1], b, targets[0], a)):
            relative = self.options.guards.blur(self.head.relative(other, own), self.head.encoded)
            wanted = self.teacher_head(teacher, self.head.relative(other, other))
            similarity += torch.cosine_similarity(self.predictor(self.head(student, relative)), wanted).mean()
        return {"loss": 2 - similarity.float()}

    def after_step(self, progress):
        for teacher in (self.teacher, self.teacher_head):
            teacher.update(1 - (1 - self.options.momentum) * (1 + math.cos(math.pi * progress)) / 2)
