import numpy as np

import augenc

rng = np.random.default_rng(0)
labels, subjects = rng.integers(1, 9, 600), np.arange(600) % 10  # eight paces, ten people
phases = labels[:, None, None] * np.arange(200)[:, None] / 12 + rng.uniform(0, 7, (600, 1, 3))
x = np.sin(phases) + rng.normal(0, 1.5, phases.shape)  # [series, steps, channels]

data = augenc.from_arrays(x, labels=labels, subjects=subjects, modality="sensor", rate=50)
config = {"data": {"window": 64}, "augmentations": [{"name": "time_shift"}], "backbone": {"name": "resnet1d"}}
run = augenc.pretrain(config, "runs/arrays", {"train.steps": 200}, data=data)
scores = augenc.evaluate(run, data=data)["linear"]
print(f"top-1 {scores['top1']:.2f}, with random weights {scores['random_init']['top1']:.2f}")
