"""Hugging Face's image and video models, through transformers, which is imported when a config names one."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor, nn

from augenc.errors import AugencError, require_packages
from augenc.files import read_text
from augenc.models.backbone import Backbone, ParameterGroup, main_sequence
from augenc.models.hub import WEIGHTS, NoSuchFile, cached_file, explaining, hub_file
from augenc.models.published import FrameOptions, Published
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# These work out their position codes from the size and the frames, so their weights fit any.
SIZED_BY = {"videomae": ("image_size", "num_frames"), "vjepa2": ("crop_size", "frames_per_clip")}
# A run's config may be a stranger's, and these keys could have code or further models fetched.
UNSAFE_KEYS = ("implementation", "auto_map", "quantization", "backbone", "use_kernels")
ELSEWHERE = "give a folder that holds it as `path`"
SMALL_EXAMPLE = {"model_type": "vit", "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


class HuggingFaceOptions(FrameOptions):
    pretrained: bool = Field(True, description="Start from the published weights.")
    path: Path | None = Field(None, description="A folder from `save_pretrained`, to read in place of the hub.")
    architecture: str | None = Field(
        None, description="The model's `config.json`. augenc fills it in, so that a run opens without the network."
    )
    mean: tuple[float, ...] | None = Field(None, description="Of each channel. Default: the model's own.")
    std: tuple[PositiveFloat, ...] | None = Field(None, description="Likewise.")
    bgr: bool | None = Field(None, description="Whether it reads blue first. Default: the model's own order.")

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


def _preparation(processor: dict[str, Any]) -> dict[str, Any]:
    """A model's `preprocessor_config.json` as options."""
    bgr = bool(processor.get("do_flip_channel_order", processor.get("do_flip_channels")))
    if not processor.get("do_normalize", not bgr):  # MobileViT, which reads blue first, has no such key
        return {"mean": 0, "std": 1, "bgr": bgr}
    return {key: processor.get(f"image_{key}") or IMAGENET[key] for key in IMAGENET} | {"bgr": bgr}


class HuggingFace(Published):
    """A Hugging Face image or video model, as `hf/OWNER/NAME`. It needs `pip install transformers`."""

    name = "hf"
    gives_way = True
    example = ("example", {"pretrained": False, "architecture": SMALL_EXAMPLE | {"patch_size": 8}})
    Options = HuggingFaceOptions

    @classmethod
    def completed_options(cls, options: Any) -> Any:
        if options.architecture or not hasattr(cls, "model_name"):
            return options
        require_packages(f"hf/{cls.model_name}", "transformers")
        architecture = cls._read_json(options, "config.json")
        if "model_type" not in architecture:
            raise AugencError(
                f"hf/{cls.model_name} has no config.json of transformers in {options.path or 'its repository'}. "
                "Check the name and `path`; a timm model is named as timm/NAME."
            )
        processor = cls._read_json(options, "preprocessor_config.json", "video_preprocessor_config.json")
        architecture = {key: value for key, value in architecture.items() if key not in ("id2label", "label2id")}
        given = {key: value for key, value in options if value is not None}
        return cls.Options.model_validate(_preparation(processor) | given | {"architecture": architecture})

    @classmethod
    def _read_json(cls, options: Any, *names: str) -> dict[str, Any]:
        """The first of these files that the model has, or nothing."""
        with explaining(cls.model_name, ELSEWHERE):
            cached = [name for name in names if not options.path and cached_file(cls.model_name, name)]
        for name in cached or names:
            with suppress(NoSuchFile):
                file = options.path / name if options.path else Path(hub_file(cls.model_name, name, ELSEWHERE))
                if file.is_file():
                    try:
                        return dict(json.loads(read_text(file)))
                    except (ValueError, TypeError) as error:
                        raise AugencError(f"{file} is damaged ({error}). Delete it, or restore it.") from None
        return {}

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
        self.keywords = {key: True for key in ("interpolate_pos_encoding", "skip_predictor") if key in accepted}
        self._drop_unused()
        self.has_class_token = any("cls_token" in name for name, _ in self.model.named_parameters())
        advice = "Make data.size a multiple of its patch size, and data.frames even, or use those that it was made for."
        self.finish(options.mean or IMAGENET["mean"], options.std or IMAGENET["std"], advice)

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
        if kind in SIZED_BY:
            keys |= dict(zip(SIZED_BY[kind], (self.spec.size, self.spec.frames or 2), strict=True))
        if kind == "vit_mae":
            keys["mask_ratio"] = 0.0  # it would drop three patches in four, also in evaluation
        try:
            return CONFIG_MAPPING[kind](**keys)
        except Exception as error:  # its checks raise classes of their own
            raise AugencError(f"hf/{self.model_name}: its `architecture` is not valid: {str(error)[:300]}") from None

    def _drop_unused(self) -> None:
        """What only its own pre-training used. A weight without a gradient would stop training on several ranks."""
        if "skip_predictor" in self.keywords:
            self.model.predictor = None
        for name, weight in self.model.named_parameters():
            if "mask_token" in name or name.startswith("pooler."):
                weight.requires_grad_(False)

    def load_pretrained(self) -> None:
        if not self.options.pretrained:
            return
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
        used = {name for name, weight in self.model.named_parameters() if "mask_token" not in name}
        misfits = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}  # by its version
        if missing := sorted(
            name for name in used & {*report["missing_keys"], *misfits} if not name.startswith("pooler.")
        ):
            raise AugencError(
                f"The weights in {source} lack {missing[0]} and {len(missing) - 1} more, so they are not those of "
                f"hf/{self.model_name}. Check `path`, and remove `architecture` if you changed the name."
            )
        self.model.load_state_dict(published.state_dict(), strict=False)

    def _download(self) -> Path:
        """The folder that then holds its weights."""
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

    def encode_images(self, images: Tensor) -> Tensor:
        """Or clips, for a video model. The mean over its tokens or its map, after the class token if it has one."""
        if images.shape[-3] == 1:
            images = images.repeat_interleave(getattr(self.model.config, "num_channels", 3), dim=-3)
        states = self.model(images.flip(-3) if self.options.bgr else images, **self.keywords).last_hidden_state
        if states.dim() == 4:
            return states.mean(dim=(2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1) if self.has_class_token else states.mean(1)

    def ordered_blocks(self) -> list[nn.Module]:
        return main_sequence(self.model)

    def parameter_groups(self) -> list[ParameterGroup]:
        codes = [p for name, p in self.model.named_parameters() if "position_embeddings" in name or "_token" in name]
        return [ParameterGroup(codes, decay=False)]


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers reports each weight of a classifier that is left behind, and draws a progress bar of its own."""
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


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [HuggingFace]
