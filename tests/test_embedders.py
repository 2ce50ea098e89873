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


def test_a_wrong_key_says_what_to_write():
    with pytest.raises(augenc.AugencError, match="Write 'value'"):
        tokens(embedders.Continuous("values", 8), [1.0])
