"""What each rank of `test_ranks.py` runs: python -m torch.distributed.run on_ranks.py JOBS.json"""

import json
import os
import sys
from pathlib import Path

import torch

import augenc
from augenc import ranks
from augenc.experiments.runs import advance
from augenc.training.batch_norm import global_statistics


def train(config, out, until=None):
    advance(augenc.load_config(config), Path(out), "", until)


def evaluate(run):
    return augenc.evaluate(run, ["linear", "knn", "confusion"])


def refusal(config, out):
    try:
        augenc.pretrain(config, out)
    except augenc.AugencError as error:
        return str(error)


def shifted_batch_norm():
    """Outputs, gradients and running statistics, where the ranks' inputs have very different means."""
    torch.manual_seed(0)
    x, weights = torch.randn(7, 3, 4, 4) + 50 * torch.arange(7).view(-1, 1, 1, 1), torch.randn(7, 3, 4, 4)
    norm = torch.nn.BatchNorm2d(3)
    with ranks.joined(torch.device("cpu")), global_statistics(torch.nn.ModuleList([norm] * (ranks.count() > 1))):
        rows = ranks.own(7)
        own = x[rows].requires_grad_()
        ((output := norm(own)) * weights[rows]).sum().backward()
        parts = ranks.gather(output)[0], 100 * ranks.gather(own.grad)[0], ranks.summed(norm.weight.grad)
    return torch.cat([part.flatten() for part in (*parts, norm.running_mean, norm.running_var / 1000)]).tolist()


def one_hot_loss():
    with ranks.joined(torch.device("cpu")):
        views = [augenc.gather(torch.eye(8)[ranks.own(8)])[0] for _ in range(2)]
    return augenc.info_nce(*views, temperature=0.05).item()


def run_all(jobs):
    return {name: globals()[function](*arguments) for name, (function, *arguments) in jobs.items()}


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.with_name(f"rank{os.environ['RANK']}.json").write_text(json.dumps(run_all(json.loads(file.read_text()))))
