"""What evaluation does in parts on large data gives what it would give at once."""

import pytest
import torch
import torch.nn.functional as F

import augenc
from augenc.evaluation import neighbours, probes, protocol, ridge
from augenc.inference import fitting


def classes_in_noise(count):
    rng = torch.Generator().manual_seed(count)
    labels = torch.randint(5, (count,), generator=rng)
    return 100 + 3 * (F.one_hot(labels, 12) + torch.randn(count, 12, generator=rng)), labels


@pytest.mark.parametrize("loss", ["logistic", "squares"])
def test_a_probe_that_is_fitted_in_chunks_is_the_same(loss, monkeypatch):
    data = classes_in_noise(2000)
    whole = probes.fit_tuned(data, [], 5, [0.01], loss)(data[0]).softmax(dim=1)
    for module, name in ((probes, "MANY"), (probes, "ROWS_AT_ONCE"), (ridge, "ROWS_AT_ONCE")):
        monkeypatch.setattr(module, name, 300)
    in_chunks = probes.fit_tuned(data, [], 5, [0.01], loss)(data[0]).softmax(dim=1)
    torch.testing.assert_close(in_chunks, whole, atol=0.01, rtol=0)


@pytest.mark.parametrize("decays", [[0.01], [0.1, 0.001], [0]])
def test_a_whitened_probe_finds_the_same_minimum(decays, monkeypatch):
    features, labels = classes_in_noise(2000)
    features = torch.cat([features.cumsum(dim=1), features[:, :1], torch.ones(2000, 1)], dim=1)  # singular, too
    monkeypatch.setattr(probes, "ITERATIONS", 1000)
    plain = list(probes.fit_path((features, labels), 5, decays))[-1](features).softmax(dim=1)
    monkeypatch.setattr(probes, "ITERATIONS", 15)
    monkeypatch.setattr(probes, "COSTLY", 0)
    whitened = list(probes.fit_path((features, labels), 5, decays))[-1](features).softmax(dim=1)
    assert (whitened - plain).abs().mean() < 0.003


def test_a_whitened_probe_goes_on_where_the_loss_is_small(monkeypatch):
    rng = torch.Generator().manual_seed(0)
    labels = (torch.arange(4000) < 12).long()
    features = 5 * labels[:, None] * torch.eye(16)[0] + torch.randn(4000, 16, generator=rng)

    def objective():
        (probe,) = probes.fit_path((features, labels), 2, [1e-4])
        return F.cross_entropy(probe(features), labels) + 1e-4 / 2 * probe.weight.square().sum()

    plain = objective()
    monkeypatch.setattr(probes, "COSTLY", 0)
    assert objective() < 1.05 * plain


def test_decays_are_tried_stronger_on_a_part_of_the_samples(monkeypatch):
    monkeypatch.setattr(probes, "MANY", 300)
    monkeypatch.setattr(probes, "right_answers", lambda *given: {decay: decay == 0.04 for decay in given[2]})
    folds = [(classes_in_noise(100), classes_in_noise(50))]
    assert probes.fit_tuned(classes_in_noise(400), folds, 5).decay == 0.01


@pytest.mark.parametrize(("steady", "count"), [(7, 12), (6, 6)])
def test_a_model_is_not_calibrated_on_the_few_that_choose_its_decay(run, steady, count, tmp_path, monkeypatch):
    for module in (fitting, protocol):
        monkeypatch.setattr(module, "MANY", 2)
    monkeypatch.setattr(protocol, "MOST_TO_TUNE_ON", 5)
    monkeypatch.setattr(fitting, "STEADY_VAL", steady)
    monkeypatch.setattr(fitting, "FEW", 2)
    model = augenc.fit(run, tmp_path / "model", {"data.val_share": 0.3})  # 12 train, and 6 validate
    assert f"adjusted on only {count} held-out" in (model / "README.md").read_text()


def test_neighbours_are_found_across_blocks(monkeypatch):
    (queries, _), (gallery, _) = classes_in_noise(30), classes_in_noise(103)
    monkeypatch.setattr(neighbours, "GALLERY_AT_ONCE", 10)
    monkeypatch.setattr(neighbours, "QUERIES_AT_ONCE", 7)
    expected = F.cosine_similarity((queries - gallery.mean(0))[:, None], gallery - gallery.mean(0), dim=2).topk(15)
    torch.testing.assert_close(neighbours.neighbours(queries, gallery, 15), tuple(expected))


def test_features_that_are_stored_in_parts_give_the_same_scores(run, monkeypatch):
    scores = augenc.evaluate(run, ["linear", "knn"], {"data.cache_gb": 0})
    monkeypatch.setattr(protocol, "SAMPLES_PER_ENTRY", 5)
    assert augenc.evaluate(run, ["linear", "knn"]) == scores


def test_features_that_are_not_finite_are_refused():
    features, labels = classes_in_noise(20)
    features[3, 4] = torch.nan
    with pytest.raises(augenc.AugencError, match="not finite"):
        probes.fit_tuned((features, labels), [], 5, loss="squares")


def test_decays_that_are_too_weak_for_wide_features_count_once():
    features, labels = classes_in_noise(40)
    wide = features.repeat(1, 1024), labels
    assert max(probes.right_answers([(wide, wide)], 5, probes.DECAYS, "squares").values()) <= 40
