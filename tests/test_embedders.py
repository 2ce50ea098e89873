import math

import pytest
import torch

import augenc
from augenc import embedders


def tokens(embedder, values):
    return embedder({"value": torch.tensor(values)})


def test_continuous_is_linear_unless_it_has_fourier_features():
    for fourier in (0, 3):
        low, middle, high = tokens(
            embedders.Continuous("value", 8, dims=2, fourier=fourier), [[0, 0], [0.3, 1], [0.6, 2]]
        )
        assert torch.allclose(middle, (low + high) / 2, atol=1e-6) == (fourier == 0)


def test_a_full_turn_is_no_turn():
    for period in (2 * math.pi, 360):
        none, half, full = tokens(embedders.Angle("value", 8, period), [0, period / 2, period])
        assert torch.allclose(none, full, atol=1e-5) and not torch.allclose(none, half, atol=1e-2)


def test_signed_magnitude_adds_two_lookups_and_saturates():
    back1, back3, on1, on3, on9 = tokens(embedders.SignedMagnitude("value", 8, largest=3), [-1, -3, 1, 3, 9])
    torch.testing.assert_close(back3 - back1, on3 - on1)
    assert on9.equal(on3) and not on3.equal(on1)


def test_combined_sums_its_parts():
    parts = embedders.Categorical("kind", 8, count=3), embedders.Continuous("value", 8)
    params = {"kind": torch.tensor([0, 2]), "value": torch.tensor([0.5, 1])}
    torch.testing.assert_close(embedders.Combined(*parts)(params), parts[0](params) + parts[1](params))


def test_a_permutation_adds_a_lookup_for_each_place():
    embedder = embedders.Permutation("value", 8, count=3)
    expected = embedder.linear.weight[:, [0 + 2, 3 + 0, 6 + 1]].sum(dim=1) + embedder.linear.bias
    for value in ([2, 0, 1], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]):
        torch.testing.assert_close(tokens(embedder, [value])[0], expected)


def test_channel_shuffle_reads_its_released_weights():
    plugin = augenc.Views([{"name": "channel_shuffle", "encode": True}], "sensor").encoded["channel_shuffle"]
    released, embedder = embedders.Continuous("matrix", 8, dims=9), plugin.embedder(8)
    embedder.load_state_dict(released.state_dict())
    relative = plugin.relative({"order": torch.tensor([[0, 2, 1]])}, {"order": torch.tensor([[1, 0, 2]])})
    assert embedder(relative).equal(released(relative))


def test_joint_scales_each_key_and_lets_them_interact():
    plain, scaled = (embedders.Joint(["a", "b"], 8, dims=3, scale=scale) for scale in (1, [2, 10]))
    scaled.load_state_dict(plain.state_dict())
    a, b = torch.tensor([0.0, 3, 0, 3]), torch.tensor([[0.0, 0], [0, 0], [1, 2], [1, 2]])
    neither, only_a, only_b, both = result = plain({"a": a, "b": b})
    torch.testing.assert_close(scaled({"a": 2 * a, "b": 10 * b}), result)
    assert not torch.allclose(both - only_b, only_a - neither, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "values", "message"),
    [
        (lambda: embedders.Permutation("value", 8, count=3), [[1, 1, -2]], "cannot be subtracted"),
        (lambda: embedders.Permutation("value", 8, count=3), [[1, 0]], "orders of 3 items"),
        (lambda: embedders.Joint(["value"], 8), [[1.0, 2.0]], "Write dims=2"),
        (lambda: embedders.Joint(["value"], 8, scale=[1, 2]), [1.0], "one per key"),
        (lambda: embedders.Joint("value", 8), [1.0], "a list of keys"),
    ],
)
def test_a_misused_embedder_says_what_to_write(make, values, message):
    with pytest.raises(augenc.AugencError, match=message):
        tokens(make(), values)


def test_a_wrong_key_says_what_to_write():
    with pytest.raises(augenc.AugencError, match="Write 'value'"):
        tokens(embedders.Continuous("values", 8), [1.0])
