"""An encoder, or a whole model, in a form that needs no augenc."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from augenc.errors import AugencError, require_packages
from augenc.files import PathLike
from augenc.fitting.model import Model
from augenc.inference.model_folder import claim_beside, is_model, load_model
from augenc.models.encoder import Encoder
from augenc.models.timm_backbone import Timm
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import preparation_of
from augenc.plugin.registry import Registry
from augenc.runs.run import Run

log = logging.getLogger("augenc")


def export(
    run: PathLike,
    out: PathLike,
    plugins: Iterable[PathLike] = (),
    *,
    force: bool = False,
    classifier: bool = False,
    backbone: nn.Module | None = None,
) -> Path:
    """Write a run's encoder, whose output is `features`, or a model, whose output is `probabilities` or `values`.

    Args:
        run: A run folder, or a model from `augenc.fit`.
        out: An `.onnx` file, with the normalisation inside and a dynamic batch; or, for the timm backbone of a run,
            a `.safetensors` file that plain timm loads. Its path is returned.
        plugins: Plugin files to execute, if the backbone comes from one.
        force: Replace `out` even if augenc did not write it, or it has changed since.
        classifier: Export a run of `augenc.train` with its classifier, like a model.
        backbone: A module like the one that the run was trained with, if that was your own.
    """
    folder, path = Path(run), Path(out)
    writers = {".onnx": _as_onnx, ".safetensors": _as_timm}
    if (suffix := path.suffix.lower()) not in writers:
        raise AugencError(f"Cannot export to {path}. End its name in .onnx, or in .safetensors for a timm backbone.")
    output = claim_beside(folder, path, force)
    if classifier or is_model(folder):
        if suffix != ".onnx":
            raise AugencError(
                "A .safetensors file would leave the classifier out. End --out in .onnx, or export the run's encoder."
            )
        content = _model_as_onnx(load_model(folder, plugins=plugins, backbone=backbone))
    else:
        opened = Run.open(folder, Registry(plugins), backbone)
        opened.warn_if_unfinished()
        content = writers[suffix](encoder := opened.encoder().standalone())
        with suppress(AugencError):  # an encoder exports without its objective's plugin
            if opened.classifier(encoder) is not None:
                log.warning("The run's trained classifier is left out. Export to .onnx with --classifier to keep it.")
    with output.writing() as scratch:
        scratch.write_bytes(content)
    return path


class _Graph(nn.Module):
    """One clip of each sample [B, ...], or with `in_order` all of them [B, clips, ...] -> estimates [B, width]."""

    def __init__(self, model: Model, in_order: bool) -> None:
        super().__init__()
        self.model, self.members, self.in_order = model, nn.ModuleList(model.members), in_order

    def forward(self, x: Tensor) -> Tensor:
        encode = self.model.extractor.encode
        features = encode(x.flatten(0, 1)).unflatten(0, (-1, x.shape[1])) if self.in_order else encode(x)[:, None]
        return self.model.estimates(features)


def _model_as_onnx(model: Model) -> bytes:
    model = replace(model, members=tuple(member.changed(member.head, int8=False) for member in model.members))
    spec, clips = model.spec, model.windows if model.spec.handler.has_time else 1
    width = sum(member.encoder.standalone().features for member in model.members)
    # The modality has the last word on pooling.
    in_order = sum(part.shape[1] for part in model.pooled(torch.zeros(1, clips, width))) > width
    described = _described(spec) | {"clips": clips, "pooling": "concat" if in_order else "mean"}
    shape = (clips,) * in_order + spec.sample_shape
    metadata: dict[str, Any] = {"input": described, "classes": list(model.target.names), "target": model.target.table()}
    metadata |= {"sure_above": model.sure.above} if model.sure else {}
    return _traced(_Graph(model, in_order).eval(), shape, model.target.estimates_name, metadata)


def _as_onnx(encoder: Encoder) -> bytes:
    return _traced(encoder, encoder.spec.sample_shape, "features", {"input": _described(encoder.spec)})


def _described(spec: InputSpec) -> dict[str, Any]:
    """What the graph does itself is set apart, so that nobody does it twice."""
    tone = _tone(spec)
    return spec.model_dump(exclude_none=True, exclude=set(tone)) | ({"built_in": tone} if tone else {})


def _tone(spec: InputSpec) -> dict[str, Any]:
    return spec.model_dump(include={"levels", "gamma"}, exclude_none=True)


def _traced(module: nn.Module, sample_shape: tuple[int, ...], output: str, metadata: Mapping[str, Any]) -> bytes:
    require_packages("ONNX export", "onnx", "onnxscript")
    try:
        program = torch.onnx.export(
            module,
            (torch.rand(2, *sample_shape),),
            input_names=["input"],
            output_names=[output],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise AugencError(
            f"torch cannot express this backbone in ONNX: {cause}. Use augenc.load or augenc.load_model instead."
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the author's paths
    program.model.metadata_props.update({f"augenc.{key}": json.dumps(value) for key, value in metadata.items()})
    return program.model_proto.SerializeToString()


def _as_timm(encoder: Encoder) -> bytes:
    backbone = encoder.backbone
    if not isinstance(backbone, Timm):
        raise AugencError(f"The backbone is {backbone.name}, which is not from timm. Export it to .onnx.")
    if encoder.frozen:
        raise AugencError("A .safetensors file for timm would leave out the frozen backbones. Export to .onnx.")
    if encoder.twins:
        log.warning("A file for timm holds the backbone without its twin. For both, export to .onnx.")
    normalization = {name: json.dumps(encoder.get_buffer(name).flatten().tolist()) for name in ("mean", "std")}
    preparation = {key: json.dumps(value) for key, value in preparation_of(encoder.spec).items() if value}
    if preparation:
        log.warning(f"timm does not apply the run's {' and '.join(preparation)}. The file's metadata holds the values.")
    metadata = {"model": backbone.model_name, "size": str(backbone.spec.size), **normalization, **preparation}
    return save({key: value.contiguous() for key, value in backbone.model.state_dict().items()}, metadata)
