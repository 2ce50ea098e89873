import copy
import pickle

import pytest
import torch
from torch import nn

import augenc
from augenc.models import own_module
from augenc.models.own_module import OwnModule, backbone_from_module
from augenc.seeds import seeded_globals

SPEC = augenc.InputSpec(modality="sensor", channels=3, frames=10)


class Net(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.convolution, self.offset = nn.Conv1d(3, 5, 3, stride), nn.Parameter(torch.randn(5))

    def forward(self, x):
        return self.convolution(x.transpose(1, 2)).mean(dim=2) + self.offset


def build(component, table, seed=0):
    with seeded_globals(seed):
        return component(component.Options(class_name=table["class_name"], fingerprint=table["fingerprint"]), SPEC)


def test_it_is_random_by_the_seed_until_it_loads_the_users_weights():
    net, x = Net().double().eval(), torch.randn(4, 10, 3)
    net.offset.requires_grad_(False)
    before = copy.deepcopy(net.state_dict())
    given = backbone_from_module(net)
    first, again, other = (build(*given, seed) for seed in (0, 0, 1))
    assert first.features == 5 and first(x).equal(again(x)) and not first.module.offset.requires_grad
    assert not any(a.equal(b) for a, b in zip(first.parameters(), other.parameters(), strict=True))
    first.load_pretrained()
    torch.testing.assert_close(pickle.loads(pickle.dumps(first))(x), net(x.double()).float())
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    assert not net.training


def test_the_installed_backbone_knows_only_the_modules_that_this_process_was_given(monkeypatch):
    table, strided = (backbone_from_module(Net(stride))[1] for stride in (1, 2))
    assert [build(OwnModule, each).module.convolution.stride for each in (table, strided)] == [(1,), (2,)]
    monkeypatch.setattr(own_module, "_given", {})
    with pytest.raises(augenc.AugencError, match=r"your own Net.*`backbone=`"):
        build(OwnModule, table)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Conv1d(3, 5, 3), r"fails on a batch of shape \[2, 10, 3\].*transpose"),
        (nn.Linear(3, 5), r"returns the shape \[2, 10, 5\]"),
        (nn.GRU(3, 5), "returns a tuple"),
        (nn.LazyLinear(5), "Call it on one batch"),
        (Net, "an instance"),
    ],
)
def test_a_module_that_cannot_serve_is_refused(module, message):
    with pytest.raises(augenc.AugencError, match=message):
        build(*backbone_from_module(module))
