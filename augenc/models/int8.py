"""Linear layers that multiply in 8 bits on a CPU. Their weights are stored and exported as floats."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

ENGINES = ("x86", "fbgemm")
PRODUCT = "linear_with_input_q_dq_qweight_dq_output_fp32"  # rounds its input, and answers in floats
STEPS = 127  # of an input; with all 8 bits, AVX2's sums of two products would overflow
SMALLEST = 1 << 16  # weights of a layer; a smaller one gains nothing

_is_on: ContextVar[bool] = ContextVar("int8", default=False)


class Int8Linear(nn.Linear):
    """Acts as `nn.Linear` outside `in_int8`. Its weights must no longer change."""

    @cached_property
    def _packed(self) -> tuple[Any, Tensor]:
        """The rounded weights, and the sum of each output's."""
        scales = (self.weight.abs().amax(dim=1) / 127).clamp(min=1e-12).double()
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated these, and has no successor for AVX2
            weight = torch.quantize_per_channel(self.weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
            return torch.ops.quantized.linear_prepack(weight, None), weight.dequantize().sum(dim=1)

    def forward(self, x: Tensor) -> Tensor:
        if not (_is_on.get() and x.is_cpu and x.dim() > 2):
            return super().forward(x)
        # Each token has its own range. A few are huge, and no sample's answer may depend on the rest of the batch.
        low, (weights, sums) = x.amin(dim=-1, keepdim=True), self._packed
        step = ((x.amax(dim=-1, keepdim=True) - low) / STEPS).clamp(min=1e-12)
        product = getattr(torch.ops.quantized, PRODUCT)((x - low).div_(step), 1.0, 0, weights)
        product = product.mul_(step) if self.bias is None else torch.addcmul(self.bias, product, step, out=product)
        return product.addcmul_(low, sums)


def allow_int8(model: nn.Module) -> bool:
    """Let the large linear layers of a frozen model follow `in_int8`. False if it has none, or this torch cannot."""
    if torch.backends.quantized.engine not in ENGINES or not hasattr(torch.ops.quantized, PRODUCT):
        return False
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= SMALLEST:
            layer.__class__ = Int8Linear
    return any(isinstance(layer, Int8Linear) for layer in model.modules())


@contextmanager
def in_int8() -> Iterator[None]:
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)
