import os
from pathlib import Path

import kornia
import kornia.augmentation as K
import pytest
import torch

import augenc
from helpers import losses, random_clips

TABLE = Path(__file__).parent.parent / "docs" / "kornia_table.txt"
NEEDED = {
    "RandomAffine": {"degrees": 20, "translate": [0.1, 0.1]},
    "RandomRotation": {"degrees": 30},
    "RandomRotation90": {"times": [2, 2]},  # an odd number needs square frames
    "RandomAutoContrast": {"p": 0.5},
    "RandomSnow": {"brightness": [1.5, 2.5]},
    "RandomShear": {"shear": [-10, 10]},
    "RandomTranslate": {"translate_x": [-0.2, 0.2]},
    "RandomGaussianBlur": {"kernel_size": 5, "sigma": [0.5, 2]},
    "RandomMotionBlur": {"kernel_size": 5, "angle": 90, "direction": 0.5},
    "RandomFisheye": {"center_x": [-0.3, 0.3], "center_y": [-0.3, 0.3], "gamma": [0.9, 1]},
    "RandomBrightness": {"brightness": [0.7, 1.3]},
    "RandomContrast": {"contrast": [0.7, 1.3]},
    "RandomSaturation": {"saturation": [0.5, 1.5]},
    "RandomHue": {"hue": [-0.2, 0.2]},
    "RandomGamma": {"gamma": [0.5, 1.5]},
    "RandomRain": {"number_of_drops": [5, 20], "drop_height": [2, 5], "drop_width": [-2, 2]},
    **{name: {"brightness": 0.3, "contrast": 0.3, "hue": 0.1} for name in ("ColorJitter", "ColorJiggle")},
    **{name: {"mean": 0.5, "std": 0.5} for name in ("Normalize", "Denormalize")},
    **{name: {"size": [12, 12]} for name in ("CenterCrop", "RandomCrop", "RandomResizedCrop", "Resize", "PadTo")},
    **{name: {"max_size": 12} for name in ("LongestMaxSize", "SmallestMaxSize")},
}


def verdict(name):
    try:
        results = augenc.check_plugin(f"kornia/{name}", NEEDED.get(name))
    except augenc.AugencError as error:
        return f"no: {str(error).partition('is not supported: ')[2] or error}"
    assert [result for result in results if result.status == "failed"] == [], name
    return "yes"


@pytest.mark.slow
def test_every_kornia_class_conforms_or_is_refused_as_the_docs_say():
    """AUGENC_UPDATE_DOCS=1 rewrites the table."""
    classes = {name: value for name, value in vars(K).items() if isinstance(value, type) and "Base" not in name}
    names = sorted(n for n, c in classes.items() if issubclass(c, K.AugmentationBase2D | K.MixAugmentationBaseV2))
    verdicts = {name: verdict(name) for name in names}
    rows = [
        f"| {v} | {', '.join(f'`{n}`' for n in names if verdicts[n] == v)} |"
        for v in sorted(set(verdicts.values()), reverse=True)
    ]
    heading = f"With kornia {kornia.__version__}:\n"
    table = "\n".join([heading, "| Works | Classes |", "|---|---|", *rows, ""])
    if os.environ.get("AUGENC_UPDATE_DOCS"):
        TABLE.write_text(table)
    assert list(verdicts.values()).count("yes") > 25 and "missing" not in table
    if TABLE.read_text().startswith(heading):
        assert TABLE.read_text() == table


def test_the_reported_angle_is_the_applied_one_and_zero_when_skipped():
    clips = random_clips(16, 2, 3, 20, 20)
    view, _ = augenc.Views([{"name": "kornia/RandomRotation", "degrees": 40}])(clips)
    degrees = view.params["kornia/RandomRotation"]["degrees"]
    assert 3 < (degrees == 0).sum() < 13
    expected = kornia.geometry.rotate(clips[:, 1] / 255, degrees, align_corners=True)
    torch.testing.assert_close(view.data[:, 1], expected, atol=1e-4, rtol=0)


def test_it_trains_encoded_from_a_config(config, tmp_path):
    config["augmentations"].append({"name": "kornia/RandomRotation", "degrees": 10, "encode": True})
    overrides = ["augmentations.kornia/RandomRotation.degrees=20"]
    assert augenc.inspect(config)["tokens"][-1] == "kornia/RandomRotation"
    assert losses(augenc.pretrain(config, tmp_path / "a", overrides)) == losses(
        augenc.pretrain(config, tmp_path / "b", overrides)
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"name": "kornia/RandomRotate"}, "Did you mean 'RandomRotation'"),
        ({"name": "kornia/RandomRotation", "degree": 3}, "Did you mean 'degrees'"),
        ({"name": "kornia/RandomRotation", "degrees": -3}, "kornia says"),
        ({"name": "kornia/RandomRotation3D"}, "not a single 2D"),
    ],
)
def test_refusals_give_the_reason(table, message):
    with pytest.raises(augenc.AugencError, match=message):
        augenc.Views([table])
