import re
import shutil

import pytest

import augenc
from helpers import cli

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.slow
def test_a_page_is_self_contained_leads_with_the_verdict_and_keeps_labels_as_text(config, videos, tmp_path):
    data = shutil.copytree(videos, tmp_path / "data")
    for split in ("train", "test"):
        (data / split / "red").rename(data / split / MARKUP)
    run = augenc.pretrain(config, tmp_path / "<b>run", {"data.path": data})
    assert cli("report", run, "--out", tmp_path / "page.html").exit_code == 0
    page, linear = (tmp_path / "page.html").read_text(), augenc.evaluate(run, ["linear"])["linear"]
    ours, random = linear["top1"], linear["random_init"]["top1"]
    verdict = f"is {ours:.3f} on the test split, split by file, against {random:.3f} for random"
    assert page.index(verdict) < page.index("<table") and "Not shown" not in page
    assert MARKUP not in page and "<b>run" not in page and "&lt;img src=x" in page and "<script" not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^#][^"]*)"', page)} == {"data:"}


@pytest.mark.slow
def test_runs_whose_data_is_gone_still_get_a_page_that_says_so(config, videos, tmp_path):
    data = shutil.copytree(videos, tmp_path / "data")
    runs = [augenc.pretrain(config, tmp_path / name, {"data.path": data}) for name in "ab"]
    shutil.rmtree(data)
    page = augenc.write_report(runs, tmp_path / "page.html").read_text()
    assert "2 runs" in page and "Not shown" in page and "data:image/png" in page


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(augenc.AugencError, match="has neither a config"):
        augenc.write_report(tmp_path, tmp_path / "page.html")


@pytest.mark.slow
def test_untouched_weights_are_judged_against_themselves_with_warnings_beside_the_verdict(
    run, config, videos, tmp_path
):
    data = shutil.copytree(videos, tmp_path / "data")
    (data / "test" / "red").rename(data / "test" / "pink")
    untouched = augenc.train(config, tmp_path / "run", {"data.path": data, "train.steps": 0}, start_from=run)
    page = augenc.write_report(untouched, tmp_path / "page.html").read_text()
    top = page[: page.index("<h2>")]
    assert "This run has no training steps" in top and "helped" not in page and "Not shown" not in page
    assert "starting weights" in top and "which score 0: pink" in top
    assert "<th>starting weights</th><th>gain</th>" in page


def test_no_baseline_leaves_the_baselines_out(run, tmp_path):
    assert cli("report", run, "--no-baseline", "--out", tmp_path / "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert "which were skipped" in page and "<th>random weights" not in page and "Not shown" not in page
