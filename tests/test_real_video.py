from pathlib import Path

import augenc
from helpers import open_data

EXAMPLES = Path(__file__).parent.parent / "examples"

ODD_FRAME_COUNTS = {
    **{"121896_with": 132, "121896_vp9": 132, "RATRACE": 72, "SOX5y": 332, "person15_gray": 50, "flipping": 310},
    **{"hmdb51": 83, "ios9": 14, "nasa_13013.": 390, "nasa_13013_hdr": 325, "nasa_13013_vfr": 50, "newtons": 36},
    **{"no_duration": 74, "person15_jog": 440, "portrait": 62, "realshort": 36, "v_Soccer": 240, "weird": 36},
}


def test_odd_videos_have_their_true_length_and_shape(real_data):
    corpus = open_data(kind="folder", path=real_data / "odd_videos", size=16)
    items = {key: item for key in ODD_FRAME_COUNTS for item in corpus.items if Path(item["path"]).name.startswith(key)}
    assert {key: item["frames"] for key, item in items.items()} == ODD_FRAME_COUNTS
    assert all(items[key]["height"] > items[key]["width"] for key in ("portrait", "ios9"))
    assert (items["weird"]["width"], items["weird"]["height"]) == (round(352 * 64 / 45), 288)  # pixels are 64:45


def test_the_utd_mhad_example_runs(real_data, tmp_path):
    overrides = {"data.path": real_data / "utd_mhad_depth" / "index.csv", "train.steps": 3}
    found = augenc.inspect(EXAMPLES / "utd_mhad.toml", overrides)
    assert (len(found["classes"]), found["splits"]) == (27, {"train": 431, "test": 430})
    assert found["tokens"] == ["cls", "features", "time_shift"]
    scores = augenc.evaluate(augenc.pretrain(EXAMPLES / "utd_mhad.toml", tmp_path, overrides), ["linear"])["linear"]
    assert 0.15 < scores["random_init"]["top1"] < 0.45
