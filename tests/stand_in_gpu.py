"""A stand-in for a CUDA GPU, with real values and CUDA's rules, for machines that have none.

Its tensors are CPU tensors whose storage is marked. Within `stand_in_gpu()`, every call to torch passes through
`StandInGpu`, which answers "cuda:0" for them, marks what is computed from them, and raises where CUDA would.
It does not show CUDA's own kernels, streams or autocast, nor the inside of a backward pass.
"""

import threading
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import augenc

GPU = torch.device("cuda", 0)
PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
MOVES = {"to", "type_as", "cpu", "cuda"}
CONVERSIONS = {"tensor", "as_tensor", "asarray"}  # these keep the device of a tensor, and put a list on the CPU
FACTORIES = {"arange", "linspace", "full", "zeros", "ones", "empty", "eye", "rand", "randn", "randint", "randperm"}
ACROSS_DEVICES = {"copy_", "data", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
JOINS = {"cat", "concat", "stack", "hstack", "vstack"}  # elsewhere, a CPU tensor without axes counts as a number
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot"}
# An old GPU, so that `precision = "auto"` is fp32 and the answers can be compared with the CPU's.
CUDA_FUNCTIONS = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "device": lambda device: nullcontext(),
    "get_device_name": lambda device=None: "a stand-in GPU",
    "get_device_capability": lambda device=None: (6, 1),
    "is_bf16_supported": lambda **_: False,
    "is_current_stream_capturing": lambda: False,
    "synchronize": lambda device=None: None,
    "manual_seed": lambda seed: None,  # it draws from the CPU's global generator
    "get_rng_state": lambda device=None: None,
    "set_rng_state": lambda state, device=None: None,
}


def on_gpu(value):
    return type(value) in (Tensor, nn.Parameter) and hasattr(value.untyped_storage(), "on_stand_in_gpu")


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def names_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class StandInGpu(TorchFunctionMode):
    """`calls` counts the calls that ran on it. `float64` counts those that gave float64, which MPS refuses, by line."""

    def __init__(self):
        super().__init__()
        self.calls, self.float64 = 0, Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = func.__self__.__name__ if hasattr(func.__self__, "__name__") else name
            if name in PROPERTIES and on_gpu(args[0]):
                return PROPERTIES[name]
        if name in MOVES and isinstance(args[0], Tensor):
            return self._move(name, *args, **kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        kwargs.pop("pin_memory", None)
        inputs = tensors_in([*args, *kwargs.values()])
        on_host = [tensor for tensor in inputs if not on_gpu(tensor)]
        if kwargs.get("device") is not None:
            if runs_on_gpu := names_gpu(kwargs["device"]):
                kwargs["device"] = "cpu"
            if name in CONVERSIONS and (runs_on_gpu != on_gpu(args[0])):
                return self._copy(func(*args, **kwargs), runs_on_gpu)
        elif name in CONVERSIONS | FACTORIES:
            runs_on_gpu = name in CONVERSIONS and on_gpu(args[0])
        elif runs_on_gpu := len(on_host) < len(inputs):
            require_allowed(name, args, on_host)
        if not runs_on_gpu:
            return func(*args, **kwargs)
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: expected a 'cuda' device type for generator but found 'cpu'")
        result = func(*args, **kwargs)
        host_storages = [tensor.untyped_storage() for tensor in on_host]
        for tensor in tensors_in(result):
            if not any(tensor.untyped_storage() is storage for storage in host_storages):
                self._mark(tensor)
        return result

    def _move(self, name, tensor, *args, **kwargs):
        if name in ("cpu", "cuda"):
            to_gpu, result = name == "cuda", tensor
        elif args and isinstance(args[0], Tensor):
            to_gpu, result = on_gpu(args[0]), getattr(tensor, name)(*args, **kwargs)
        else:
            positional = bool(args) and isinstance(args[0], str | int | torch.device)
            device = args[0] if positional else kwargs.get("device")
            to_gpu = on_gpu(tensor) if device is None else names_gpu(device)
            if to_gpu and device is not None:
                args, kwargs = (("cpu", *args[1:]), kwargs) if positional else (args, kwargs | {"device": "cpu"})
            result = tensor.to(*args, **kwargs)
        if result is tensor and to_gpu != on_gpu(tensor):
            return self._copy(result, to_gpu)
        return self._mark(result) if to_gpu else result

    def _copy(self, tensor, to_gpu):
        return self._mark(tensor.clone()) if to_gpu else tensor.clone()

    def _mark(self, tensor):
        tensor.untyped_storage().on_stand_in_gpu = True
        self.calls += 1
        if tensor.dtype == torch.float64:
            self.float64[calling_line()] += 1
        return tensor


def require_allowed(name, args, on_host):
    """Raise what CUDA would for a call that has a tensor on the GPU, and the tensors `on_host`."""
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    if name in PRODUCTS and not args[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented on CUDA for {args[0].dtype}")
    if name in ("__getitem__", "__setitem__"):
        indices = [index for index in tensors_in(args[1]) if index.dim()]
        if not on_gpu(args[0]) and any(map(on_gpu, indices)):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        # Assigning to a slice copies, from anywhere. Assigning through indices does not.
        is_mixed = bool(indices) and any(v.dim() and on_gpu(v) != on_gpu(args[0]) for v in tensors_in(args[2:]))
    else:
        changes_host = name.endswith("_") and not name.endswith("__") and any(args[0] is each for each in on_host)
        is_mixed = name not in ACROSS_DEVICES and (changes_host or any(t.dim() or name in JOINS for t in on_host))
    if is_mixed:
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")


def calling_line():
    root = str(Path(augenc.__file__).parents[1])
    frames = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename.startswith(root) and "site-packages" not in frame.filename]
    return f"{own[-1].filename.removeprefix(root)}:{own[-1].lineno}"


@contextmanager
def stand_in_gpu():
    """Within it torch finds one CUDA GPU, also in the threads that start meanwhile."""
    gpu, run = StandInGpu(), threading.Thread.run

    def run_with_gpu(thread):
        with gpu:
            run(thread)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **CUDA_FUNCTIONS))
        # Optimisers would ask the driver whether a graph is being captured.
        stack.enter_context(mock.patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        stack.enter_context(mock.patch("torch.backends.cudnn.is_acceptable", lambda tensor: False))
        stack.enter_context(mock.patch.object(threading.Thread, "run", run_with_gpu))
        yield stack.enter_context(gpu)
