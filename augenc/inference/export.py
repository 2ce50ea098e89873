"""An encoder in a form that needs no augenc."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import save
from torch import nn

from augenc.errors import AugencError, require_packages
from augenc.files import PathLike, replacing
from augenc.models.encoder import Encoder
from augenc.models.timm_backbone import Timm
from augenc.plugin.registry import Registry
from augenc.runs.run import Run


def export(
    run: PathLike, out: PathLike, plugins: Iterable[PathLike] = (), *, backbone: nn.Module | None = None
) -> Path:
    """Write a run's encoder, and return the file's path.

    Args:
        run: The run folder.
        out: An `.onnx` file, with the normalisation inside and a dynamic batch; or, for a timm backbone, a
            `.safetensors` file that plain timm loads.
        plugins: Plugin files to execute, if the backbone comes from one.
        backbone: A module like the one that the run was trained with, if that was your own.
    """
    path = Path(out)
    writers = {".onnx": _as_onnx, ".safetensors": _as_timm}
    if path.suffix.lower() not in writers:
        raise AugencError(f"Cannot export to {path}. End its name in .onnx, or in .safetensors for a timm backbone.")
    opened = Run.open(run, Registry(plugins), backbone)
    if path.resolve() in {file.resolve() for file in opened.files}:
        raise AugencError(f"{path} is part of the run. Choose another --out.")
    opened.warn_if_unfinished()
    content = writers[path.suffix.lower()](opened.encoder().standalone())
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return path


def _as_onnx(encoder: Encoder) -> bytes:
    require_packages("ONNX export", "onnx", "onnxscript")
    try:
        program = torch.onnx.export(
            encoder,
            (torch.rand(2, *encoder.spec.sample_shape),),
            input_names=["input"],
            output_names=["features"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise AugencError(f"torch cannot express this backbone in ONNX: {cause}. Use augenc.load instead.") from error
    assert program is not None
    program.model.metadata_props["augenc.input"] = encoder.spec.model_dump_json(exclude_none=True)
    return program.model_proto.SerializeToString()


def _as_timm(encoder: Encoder) -> bytes:
    backbone = encoder.backbone
    if not isinstance(backbone, Timm):
        raise AugencError(f"The backbone is {backbone.name}, which is not from timm. Export it to .onnx.")
    normalization = {name: json.dumps(encoder.get_buffer(name).flatten().tolist()) for name in ("mean", "std")}
    metadata = {"model": backbone.model_name, "size": str(encoder.spec.size), **normalization}
    return save({key: value.contiguous() for key, value in backbone.model.state_dict().items()}, metadata)
