import math

import pytest
import torch

import augenc
from helpers import built_ins, random_clips

EVERYTHING = [{"name": name, "encode": True} for name in built_ins("video")]


def draw_pair(views, batch, step):
    return [draw.params for draw in views.draw(torch.full((batch,), 24), (3, 32, 32), step)]


def test_info_nce_has_the_worked_value():
    # Each row has similarity 1 with its partner and 0 with the two others.
    loss = augenc.info_nce(3 * torch.eye(3), torch.eye(3), temperature=0.5)
    assert loss.item() == pytest.approx(math.log(1 + 2 * math.exp(-2)))


def test_half_precision_with_a_zero_embedding_stays_finite():
    first, second = torch.randn(2, 8, 16, generator=torch.Generator().manual_seed(0)).half()
    first[0] = 0
    loss = augenc.info_nce(first.requires_grad_(), second, temperature=0.01)
    loss.backward()
    assert loss.item() == pytest.approx(augenc.info_nce(first.float(), second.float(), 0.01).item(), rel=1e-3)
    assert first.grad.isfinite().all()


def final_loss_on_noise(loss_of, kind):
    torch.manual_seed(0)
    views = augenc.Views(EVERYTHING, size=8, frames=4)
    head = augenc.Head(8, views.encoded, width=32, kind=kind, layers=1)
    optimizer, history = torch.optim.Adam(head.parameters(), 3e-3), []
    for step in range(120):
        loss = loss_of(head, *torch.randn(2, 32, 8), *draw_pair(views, 32, step))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return sum(history[-20:]) / 20


@pytest.mark.slow
def test_on_pure_noise_the_loss_stays_at_chance_with_every_encoding():
    def both_sides_told(head, first, second, a, b):
        return augenc.info_nce(head(first, head.relative(b, a)), head(second, head.relative(a, b)))

    for kind in ("transformer", "mlp"):
        assert final_loss_on_noise(augenc.cate_loss, kind) == pytest.approx(math.log(32), abs=0.05)
    assert final_loss_on_noise(both_sides_told, "mlp") < math.log(32) / 2  # the leak that this test would catch


@pytest.mark.parametrize("kind", ["transformer", "transformer_mlp", "mlp", "linear"])
def test_every_embedder_gets_a_gradient(kind):
    views = augenc.Views(EVERYTHING, size=8, frames=4)
    head = augenc.Head(8, views.encoded, kind=kind, width=16)
    augenc.cate_loss(head, *torch.randn(2, 16, 8), *draw_pair(views, 16, 0)).backward()
    assert len(head.embedders) == len(EVERYTHING)
    assert [name for name, weight in head.named_parameters() if not weight.grad.any()] == []


def test_the_transformer_ignores_the_order_of_tokens():
    mix, tokens = augenc.Head(8, width=16).mix, torch.randn(3, 5, 16)
    torch.testing.assert_close(mix(tokens), mix(tokens[:, [0, 3, 4, 2, 1]]))


@pytest.mark.parametrize(("token", "tells_sizes_apart"), [("full", True), ("sign", False)])
def test_time_token_variants(token, tells_sizes_apart):
    views = augenc.Views([{"name": "time_shift", "encode": True, "token": token}], frames=2)
    back, none, near, far = views.encoded["time_shift"].embedder(8)({"shift": torch.tensor([-2, 0, 2, 5])})
    assert not back.equal(near) and not none.equal(near)
    assert near.equal(far) != tells_sizes_apart


def test_two_flips_cancel():
    views = augenc.Views([{"name": "flip", "encode": True}])
    first, second = views(random_clips(32, 1, 3, 4, 4))
    relative = augenc.Head(4, views.encoded).relative(first.params, second.params)["flip"]["flipped"]
    assert relative.equal((first.data != second.data).flatten(1).any(dim=1))
