"""How long the training samples lasted."""

from pydantic import PositiveFloat, PositiveInt

from augenc.plugin.component import Options


class Window(Options):
    """A typical training sample: `seconds` of an input became `steps` frames or readings.

    Attributes:
        seconds: None if the data had no rate.
        steps: Frames or readings, after any resampling.
        seconds_range: The least and the most seconds that became `steps` frames, for clips that had a clock.
        frames: Under `resample`, how many frames of a clip typically became `steps`.
        frames_range: The least and the most that did.
    """

    seconds: PositiveFloat | None
    steps: PositiveInt
    seconds_range: tuple[PositiveFloat, PositiveFloat] | None = None
    frames: PositiveFloat | None = None
    frames_range: tuple[PositiveFloat, PositiveFloat] | None = None
