"""What each rank of `test_ranks.py` runs: python -m torch.distributed.run on_ranks.py JOBS.json"""

import atexit
import gc
import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

import augenc
from augenc import ranks
from augenc.config.models import Choice
from augenc.config.tables import apply_overrides
from augenc.experiments.runs import advance
from augenc.fitting.candidates import Problem
from augenc.fitting.frozen import Offer
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.gradients import Gradients
from augenc.training.loop import Trainer
from augenc.training.patches import global_statistics


@contextmanager
def in_float64():
    """Training scales rounding up. In float32 it grows as large as the effect of a slightly wrong gradient."""

    def build(self, encoder, objective, *more, real=Trainer.__init__):
        real(self, encoder.double(), objective.double(), *more)

    @contextmanager
    def forward(self, real=Gradients._forward):
        with real(self), patch.object(torch.Tensor, "float", torch.Tensor.double):
            yield

    with patch.object(Trainer, "__init__", build), patch.object(Gradients, "_forward", forward):
        yield


def train(config, out, until=None):
    with in_float64():
        advance(Run(out, Registry(config.get("plugins", ()))), augenc.load_config(config), "", until)


def train_with_a_wrong_gradient(config, out):
    """The gradient that comes back through `gather` is a thousandth too large."""
    real = ranks._Sum.backward
    with patch.object(ranks._Sum, "backward", staticmethod(lambda ctx, gradient: 1.001 * real(ctx, gradient))):
        train(config, out)


def train_a_module_with_an_unused_layer(config, out):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.classifier = torch.nn.Linear(6, 8), torch.nn.Linear(8, 2)

        def forward(self, x):
            return self.layer(x).relu().mean(dim=1)

    torch.manual_seed(0)
    with in_float64():
        augenc.pretrain({key: table for key, table in config.items() if key != "backbone"}, out, backbone=Net())


def evaluate(run):
    return augenc.evaluate(run, ["linear", "knn", "confusion"])


def answers(model, inputs, out):
    embedded = augenc.embed(model, inputs)
    rows, spans = augenc.predict(model, inputs, out), augenc.predict(model, inputs, timeline=True)
    found = {
        "paths": [
            embedded["paths"].tolist(),
            *([(row["path"], row["label"]) for row in each] for each in (rows, spans)),
        ]
    }
    return json.loads(json.dumps(found)) | {
        "values": [*embedded["features"].ravel().tolist(), *(row["confidence"] for row in rows)]
    }


class SmallOffer(Offer):
    def choice(self, spec):
        return Choice(name="tiny3d", width=8)

    def announce(self, command):
        pass


def fit(config, inputs, out):
    """A model's confidences, and how many samples this rank encoded for it with the "pretrained" model."""
    config = apply_overrides(config, {"train.steps": 0, "data.cache_dir": f"{out} cache"})
    with (
        patch("augenc.experiments.fit.best_offer", lambda: SmallOffer("small", 0, 1)),
        patch("augenc.fitting.candidates.BLOCK", 3),
        patch.object(Problem, "published_features", autospec=True, side_effect=Problem.published_features) as jobs,
    ):
        model = augenc.load_model(augenc.fit(config, out, probe=True, minutes=30))
    alone = [member["alone"] for member in model.facts["members"]]
    return {
        "values": [*alone, *model.predict_proba(inputs).ravel().tolist()],
        "encoded": sum(len(call.args[2]) for call in jobs.call_args_list),
    }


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


def rows_outside_a_job():
    return len(augenc.gather(torch.ones(3))[0])


def in_a_foreign_group():
    """The gradient of a contrastive loss under the user's own DistributedDataParallel, and who gathers what."""
    torch.manual_seed(0)
    model, x, rows = torch.nn.Linear(4, 3).double(), torch.randn(2, 7, 4).double(), slice(None)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model, rows = torch.nn.parallel.DistributedDataParallel(model), [slice(3), slice(3, 7)][int(os.environ["RANK"])]
    both, place = augenc.gather(model(x[:, rows]).transpose(0, 1))
    augenc.info_nce(*both.unbind(dim=1)).backward()
    with ranks.alone():
        alone = rows_outside_a_job()
    gradient = next(model.parameters()).grad.flatten().tolist()
    return {"gradient": gradient, "place": [place.start, place.stop], "alone": alone, "ranks": ranks.count()}


def run_all(jobs):
    return {name: globals()[function](*arguments) for name, (function, *arguments) in jobs.items()}


def fail_if_the_groups_threads_are_left():
    """They would abort the process now and then; this makes it always."""
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)


if __name__ == "__main__":
    if "in_a_foreign_group" not in Path(sys.argv[1]).read_text():  # that group is not augenc's to end
        atexit.register(fail_if_the_groups_threads_are_left)
    file = Path(sys.argv[1])
    file.with_name(f"rank{os.environ['RANK']}.json").write_text(json.dumps(run_all(json.loads(file.read_text()))))
    if torch.distributed.is_initialized() and "in_a_foreign_group" in file.read_text():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        gc.collect()
