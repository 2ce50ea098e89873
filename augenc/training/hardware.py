"""Which device to use, and at what precision."""

import torch

from augenc.errors import AugencError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise AugencError(f"There is no device '{name}'. Write auto, cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise AugencError(
            f"The device is '{name}', but torch sees {torch.cuda.device_count()} GPUs. Use auto or cpu, "
            "or check the driver."
        )
    return device


def uses_bf16(precision: str, device: torch.device, modality: str) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if modality == "sensor":  # these networks are too small to gain
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())
