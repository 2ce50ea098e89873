"""Hugging Face's image and video models, through transformers, which is imported when a config names one."""

import inspect
import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor, nn

from augenc.errors import AugencError, require_packages
from augenc.files import read_text
from augenc.models.backbone import Backbone, ParameterGroup, main_sequence
from augenc.models.published import WEIGHTS, FrameOptions, NoSuchFile, Published, cached_file, hub_errors, hub_file
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# The families whose features are tested against transformers, by `model_type`, and how their output is pooled.
CLASS_AND_PATCHES = {"dinov2", "dinov2_with_registers", "dinov3_vit", "timesformer", "vit", "vit_mae", "vivit"}
PATCHES = {"ijepa", "videomae", "vjepa2"}
OWN_POOLER = {
    *("beit", "clip_vision_model", "siglip_vision_model", "swin", "swinv2"),
    *("convnext", "convnextv2", "dinov3_convnext", "efficientnet", "mobilenet_v2", "mobilevit", "regnet", "resnet"),
}
FAMILIES = CLASS_AND_PATCHES | PATCHES | OWN_POOLER
WITH_TEXT = {"clip": "clip_vision_model", "siglip": "siglip_vision_model"}  # only their image encoder is used
# These work out their position codes from the size and the frames, so their weights fit any.
SIZED_BY = {"videomae": ("image_size", "num_frames"), "vjepa2": ("crop_size", "frames_per_clip")}
# A run's config may be a stranger's, and these keys could have code or further models fetched.
UNSAFE_KEYS = ("implementation", "auto_map", "quantization", "backbone", "use_kernels")
ELSEWHERE = "give a folder that holds it as `path`"
SMALL_EXAMPLE = {"model_type": "vit", "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}

VIDEO_FILE = "video_preprocessor_config.json"
PROCESSOR_FILES = ("preprocessor_config.json", VIDEO_FILE, "processor_config.json")
PROBE_SIDE = 32  # of the plain pictures that a processor is tried on


class HuggingFaceOptions(FrameOptions):
    pretrained: bool = Field(True, description="Start from the published weights.")
    path: Path | None = Field(None, description="A folder from `save_pretrained`, to read in place of the hub.")
    architecture: str | None = Field(
        None, description="The model's `config.json`. augenc fills it in, so that a run opens without the network."
    )
    mean: tuple[float, ...] | None = Field(None, description="Of each channel. Default: the model's own.")
    std: tuple[PositiveFloat, ...] | None = Field(None, description="Of each channel. Default: the model's own.")
    bgr: bool | None = Field(None, description="Whether it reads blue first. Default: the model's own order.")
    pooling: Literal["own", "all_tokens"] = Field(
        "own",
        description="`own`: as the model's family pools its output. `all_tokens` is what runs of earlier releases "
        "have: the mean of all tokens, after the first if it is a class token, for any family.",
    )

    earlier_blocks: int = Field(
        3, ge=0, description='How many evenly spread blocks before the last give features with `stages = "all"`.'
    )

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_all_channels(cls, given: Any) -> Any:
        return (given,) if isinstance(given, int | float) else given

    @field_validator("architecture", mode="before")
    @classmethod
    def _as_json(cls, given: Any) -> Any:
        table = json.loads(given) if isinstance(given, str) else given
        if not (table is None or (isinstance(table, dict) and "model_type" in table)):
            raise ValueError("expected the content of a config.json, with its `model_type`")
        return table and json.dumps(table, sort_keys=True)


class HuggingFace(Published):
    """A Hugging Face image or video model, as `hf/OWNER/NAME`. It needs `pip install transformers`."""

    name = "hf"
    example = ("example", {"pretrained": False, "architecture": SMALL_EXAMPLE | {"patch_size": 8}})
    Options = HuggingFaceOptions

    @classmethod
    def completed_options(cls, options: Any) -> Any:
        if options.architecture or not hasattr(cls, "model_name"):
            return options
        require_packages(f"hf/{cls.model_name}", "transformers")
        architecture = cls._architecture(options)
        cls._require_tested(architecture["model_type"], options)
        given = {key: value for key, value in options if value is not None}
        scaling = cls._scaling(options, architecture.get("num_channels", 3))
        return cls.Options.model_validate(scaling | given | {"architecture": architecture})

    @classmethod
    def _architecture(cls, options: Any) -> dict[str, Any]:
        """The model's `config.json`, without its classes. Of a model with a text encoder, the part for images."""
        file = cls._first_file(options, "config.json")
        try:
            table = dict(json.loads(read_text(file))) if file else {}
        except (ValueError, TypeError) as error:
            raise AugencError(f"{file} is damaged ({error}). Delete it, or restore it.") from None
        if not isinstance(table.get("model_type"), str):
            raise AugencError(
                f"hf/{cls.model_name} has no config.json of transformers in {options.path or 'its repository'}. "
                "Check the name and `path`; a timm model is named as timm/NAME."
            )
        if for_images := WITH_TEXT.get(table["model_type"]):
            table = (table.get("vision_config") or {}) | {"model_type": for_images}
        return {key: value for key, value in table.items() if key not in ("id2label", "label2id")}

    @classmethod
    def _require_tested(cls, kind: str, options: Any) -> None:
        if kind not in FAMILIES and options.pooling == "own":
            raise AugencError(
                f"hf/{cls.model_name} is a '{kind}' model. augenc has not been tested to give that family's own "
                "features, and never runs code that comes with a model. Name it as timm/NAME if timm has it, or wrap "
                f"it in an nn.Module and pass that as `backbone=` in Python. Tested: {', '.join(sorted(FAMILIES))}."
            )

    @classmethod
    def _scaling(cls, options: Any, channels: int) -> dict[str, Any]:
        """`mean`, `std` and `bgr` of the model's processor. It may be missing if they are given, or do not matter."""
        is_given = options.mean and options.std
        if file := cls._first_file(options, *PROCESSOR_FILES):
            with _quietly(), suppress(*[AugencError] if is_given else []):
                return _measured_scaling(file, channels)
        if options.pretrained and not is_given:
            raise AugencError(
                f"hf/{cls.model_name} has no {PROCESSOR_FILES[0]} in {options.path or 'its repository'}, so the "
                "scaling that its weights expect is unknown. Save its processor beside it, with "
                "`AutoImageProcessor.from_pretrained(NAME).save_pretrained(FOLDER)`, or give the backbone's `mean` "
                "and `std`."
            )
        return IMAGENET | {"bgr": False}

    @classmethod
    def _first_file(cls, options: Any, *names: str) -> Path | None:
        """The first of these files that the model has, in `path` or from the hub."""
        with hub_errors(cls.model_name, ELSEWHERE):
            cached = [name for name in names if not options.path and cached_file(cls.model_name, name)]
        for name in cached or names:
            with suppress(NoSuchFile):
                file = options.path / name if options.path else Path(hub_file(cls.model_name, name, ELSEWHERE))
                if file.is_file():
                    return file
        return None

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options := self.completed_options(options), spec)
        require_packages(f"hf/{self.model_name}", "transformers")
        from transformers import AutoModel

        config = self._config()
        self.takes_clips = hasattr(config, "num_frames") or hasattr(config, "frames_per_clip")
        if self.takes_clips and (spec.frames is None or options.frames or options.time_terms > 1):
            raise AugencError(
                f"hf/{self.model_name} is a video model, so it needs video, and takes neither `frames` nor "
                "`time_terms`. For images, name an image model, such as hf/facebook/dinov2-small."
            )
        if self.takes_clips and options.pooling == "own":
            self._require_fitting_frames(config)
        try:
            self.model: Any = AutoModel.from_config(config, trust_remote_code=False).float()
        except (ValueError, TypeError, KeyError, ImportError, RuntimeError) as error:
            raise AugencError(f"transformers cannot build hf/{self.model_name}: {str(error)[:300]}") from None
        accepted = inspect.signature(self.model.forward).parameters
        if "input_ids" in accepted or not self.model.main_input_name.startswith("pixel_values"):
            raise AugencError(
                f"hf/{self.model_name} is a {config.model_type} model, which does not take pixels alone. Name an image "
                "or video encoder, such as hf/facebook/dinov2-small."
            )
        self._require_tested(config.model_type, options)
        self.keywords = {key: True for key in ("interpolate_pos_encoding", "skip_predictor") if key in accepted}
        if "skip_predictor" in self.keywords:
            self.model.predictor = None  # only its own pre-training used it
        self.has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
        self.scaling = options.mean or IMAGENET["mean"], options.std or IMAGENET["std"]
        self.finish(*self.scaling, "Use the data.size and data.frames that it was made for.")

    def _require_fitting_frames(self, config: Any) -> None:
        """Refuse clips whose last frame the model would drop, or whose frames it would take for other places."""
        tubelet = getattr(config, "tubelet_size", 1)
        frames, together = self.spec.frames or 1, tubelet if isinstance(tubelet, int) else tubelet[0]
        if frames % together and (config.model_type, frames) != ("vjepa2", 1):  # it repeats a single frame
            raise AugencError(
                f"hf/{self.model_name} reads {together} frames at a time, so it would not see the end of a clip of "
                f"{frames}. Make data.frames a multiple of {together}."
            )
        if config.model_type in FAMILIES - SIZED_BY.keys() and frames != config.num_frames:
            raise AugencError(
                f"hf/{self.model_name} was made for clips of {config.num_frames} frames, and these have {frames}. "
                f"Set data.frames to {config.num_frames}."
            )

    def _whole_patches(self, side: int, config: Any) -> int:
        """The side at which the model sees pictures. It would drop the pixels beyond its last whole patch."""
        tubelet = getattr(config, "tubelet_size", None)
        patch = tubelet[-1] if isinstance(tubelet, list | tuple) else getattr(config, "patch_size", 1)
        return side + -side % patch if self.options.pooling == "own" and isinstance(patch, int) else side

    def _config(self) -> Any:
        from transformers import CONFIG_MAPPING

        def safe(table: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in table.items() if not any(word in key for word in UNSAFE_KEYS)}

        keys = json.loads(self.options.architecture, object_hook=safe)
        if (kind := keys.pop("model_type")) not in CONFIG_MAPPING or kind.startswith("timm"):
            raise AugencError(
                f"hf/{self.model_name} is a '{kind}' model, which this transformers does not hold. Upgrade it. "
                "augenc never runs code that comes with a model."
            )
        if kind == "vit_mae":
            keys["mask_ratio"] = 0.0  # it would drop three patches in four, also in evaluation
        try:
            config = CONFIG_MAPPING[kind](**keys)
        except Exception as error:  # its checks raise classes of their own
            raise AugencError(f"hf/{self.model_name}: its `architecture` is not valid: {str(error)[:300]}") from None
        if kind in SIZED_BY:
            sizes = self._whole_patches(self.spec.size or 1, config), self.spec.frames or 2
            config.update(dict(zip(SIZED_BY[kind], sizes, strict=True)))
        return config

    def load_pretrained(self) -> None:
        if not self.options.pretrained:
            return
        if self.options.pooling == "own" and not (self.options.mean and self.options.std):
            raise AugencError(
                f"hf/{self.model_name}: with an `architecture` of your own, the scaling that the weights expect is not "
                "looked up. Remove that key, or give `mean` and `std`."
            )
        source = self.options.path or self._download()
        try:
            with _quietly():
                published, report = type(self.model).from_pretrained(
                    source,
                    config=self.model.config,
                    use_safetensors=True,
                    output_loading_info=True,
                    ignore_mismatched_sizes=True,
                )
        except Exception as error:  # of safetensors, of the hub or of transformers
            raise AugencError(
                f"Cannot load the weights of hf/{self.model_name} from {source}: {str(error)[:300]} "
                f"It needs a whole {WEIGHTS}."
            ) from None
        used = {name for name, _ in self.model.named_parameters() if f"model.{name}" not in self.unused}
        misfits = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}  # by its version
        if missing := sorted(used & {*report["missing_keys"], *misfits}):
            raise AugencError(
                f"The weights in {source} lack {missing[0]} and {len(missing) - 1} more, so they are not those of "
                f"hf/{self.model_name}. Check `path`, and remove `architecture` if you changed the name."
            )
        self.model.load_state_dict(published.state_dict(), strict=False)

    def _download(self) -> Path:
        """Download the weights, and return their folder."""
        with suppress(NoSuchFile):
            if not cached_file(self.model_name, f"{WEIGHTS}.index.json"):
                return Path(hub_file(self.model_name, WEIGHTS, ELSEWHERE)).parent
        try:
            index = Path(hub_file(self.model_name, f"{WEIGHTS}.index.json", ELSEWHERE))
        except NoSuchFile:
            raise AugencError(
                f"hf/{self.model_name} has no {WEIGHTS}, and augenc unpickles nothing. If you trust the model, load it "
                f"with transformers, call `save_pretrained`, and {ELSEWHERE}."
            ) from None
        for shard in set(json.loads(read_text(index))["weight_map"].values()):
            hub_file(self.model_name, shard, ELSEWHERE)
        return index.parent

    def forward(self, x: Tensor) -> Tensor:
        return self.encode_images(x) if self.takes_clips else super().forward(x)

    def all_stages(self, x: Tensor) -> Tensor:
        blocks, count = self.ordered_blocks(), self.options.earlier_blocks
        places = sorted({len(blocks) * part // (count + 1) - 1 for part in range(1, count + 1)} - {-1})
        found, thread = [], threading.get_ident()

        def note(block: nn.Module, inputs: Any, output: Any) -> None:
            states = output[0] if isinstance(output, tuple) else output
            if threading.get_ident() == thread and isinstance(states, Tensor):
                pooled = self._pooled_states(states)  # an image model sees the frames of a clip as a batch
                found.append(pooled.reshape(x.shape[0], -1, pooled.shape[1]).mean(dim=1))

        with ExitStack() as hooks:
            for place in places:
                hooks.enter_context(blocks[place].register_forward_hook(note))
            features = self(x)
        return torch.cat([features, *found], dim=1)

    def encode_images(self, images: Tensor) -> Tensor:
        """[N, C, H, W] -> [N, D]; for a video model, [N, T, C, H, W] -> [N, D]."""
        if images.shape[-3] == 1:
            images = self._from_grey(images)
        if (side := self._whole_patches(images.shape[-1], self.model.config)) != images.shape[-1]:
            resized = F.interpolate(images.flatten(0, -4), (side, side), mode="bilinear")
            images = resized.unflatten(0, images.shape[:-3])
        return self._pooled(self.model(images.flip(-3) if self.options.bgr else images, **self.keywords))

    def _from_grey(self, images: Tensor) -> Tensor:
        """[..., 1, H, W], normalised with the mean of the channels' values -> each channel, with its own."""
        channels = getattr(self.model.config, "num_channels", 3)
        if self.options.pooling != "own":
            return images.repeat_interleave(channels, dim=-3)
        means, stds = (values * channels if len(values) == 1 else values for values in self.scaling)
        pixels = images * fmean(stds) + fmean(means)
        return torch.cat([(pixels - mean) / std for mean, std in zip(means, stds, strict=True)], dim=-3)

    def _pooled(self, output: Any) -> Tensor:
        """transformers' output -> [N, D]."""
        is_own = self.options.pooling == "own"
        if is_own and self.model.config.model_type in OWN_POOLER and output.pooler_output is not None:
            return output.pooler_output.flatten(1)
        return self._pooled_states(output.last_hidden_state)

    def _pooled_states(self, states: Tensor) -> Tensor:
        """A block's tokens [N, L, C] or maps [N, C, H, W] -> [N, D]."""
        config, is_own = self.model.config, self.options.pooling == "own"
        if states.dim() == 4:
            return states.mean(dim=(2, 3))
        if not (config.model_type in CLASS_AND_PATCHES if is_own else self.has_class_token):
            return states.mean(dim=1)
        registers = getattr(config, "num_register_tokens", 0) * is_own
        return torch.cat([states[:, 0], states[:, 1 + registers :].mean(dim=1)], dim=1)

    def ordered_blocks(self) -> list[nn.Module]:
        return main_sequence(self.model)

    def parameter_groups(self) -> list[ParameterGroup]:
        codes = [p for name, p in self.model.named_parameters() if "position_embeddings" in name or "_token" in name]
        return [ParameterGroup(codes, decay=False)]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence transformers, which reports each unused weight of a classifier and draws a progress bar of its own."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _measured_scaling(file: Path, channels: int) -> dict[str, Any]:
    """Find the options `mean`, `std` and `bgr` by running the processor in `file` on plain colours.

    Processors differ in their keys and defaults: some shift or divide once more than `image_mean` and `image_std` say.
    """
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
    pictures = [np.tile(colour, (PROBE_SIDE, PROBE_SIDE, 1)) for colour in colours]
    output = processor(pictures, return_tensors="pt", input_data_format="channels_last")
    pixels = next(value for key, value in output.items() if key.startswith("pixel_values")).flatten(0, -4)
    return pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].double().numpy()


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [HuggingFace]
