"""How a Hugging Face model wants its pixels scaled, found by running transformers' own processor on plain colours.

Processors differ in their keys and defaults: some shift or divide once more than `image_mean` and `image_std` say.
"""

from pathlib import Path
from typing import Any

import numpy as np

from augenc.errors import AugencError

IMAGE_FILE, VIDEO_FILE, JOINT_FILE = (
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
)
PROCESSOR_FILES = (IMAGE_FILE, VIDEO_FILE, JOINT_FILE)
SIDE = 32  # of the plain pictures


def measured_scaling(file: Path, channels: int) -> dict[str, Any]:
    """The options `mean`, `std` and `bgr` that do to pixels in [0, 1] what the processor in `file` does to bytes."""
    colours = np.zeros((3, channels), np.uint8)
    colours[1], colours[2, 0] = 255, 255
    try:
        black, white, red = _processed(file, colours)
    except Exception as error:  # transformers raises many classes
        raise AugencError(
            f"transformers cannot use the processor in {file}: {str(error)[:300]} Save it again with "
            "`save_pretrained`, or give the backbone's `mean` and `std`."
        ) from None
    std = 1 / (white - black)
    mean = -black * std
    # Rounded, so that float32's errors do not show in the config.
    rounded = {key: [float(f"{x:.6g}") + 0.0 for x in values] for key, values in (("mean", mean), ("std", std))}
    if is_bgr := bool((red - black).argmax() > 0):  # `mean` and `std` are applied before the channels are reversed
        rounded = {key: values[::-1] for key, values in rounded.items()}
    return rounded | {"bgr": is_bgr}


def _processed(file: Path, colours: np.ndarray) -> np.ndarray:
    """uint8 [N, C] -> what the processor makes of a picture of each colour, at its centre: [N, C]."""
    import transformers

    loaders = [transformers.AutoImageProcessor, transformers.AutoVideoProcessor]
    first, second = loaders[::-1] if file.name == VIDEO_FILE else loaders
    try:
        processor = first.from_pretrained(file.parent, trust_remote_code=False)
    except (OSError, ValueError):  # either kind may be stored under the other's name
        processor = second.from_pretrained(file.parent, trust_remote_code=False)
    pictures = [np.tile(colour, (SIDE, SIDE, 1)) for colour in colours]
    output = processor(pictures, return_tensors="pt", input_data_format="channels_last")
    pixels = next(value for key, value in output.items() if key.startswith("pixel_values")).flatten(0, -4)
    return pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].double().numpy()
