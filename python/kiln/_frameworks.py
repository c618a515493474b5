"""What the extension module asks about arrays, streams and types. It imports no framework."""

import numbers
import re
import sys
from collections.abc import Callable
from typing import Any

_CUDA, _ROCM, _CUDA_MANAGED = 2, 10, 13  # DLPack's device types
_NO_WAIT = -1
_CUDA_DEFAULT_STREAM = 1
_F8_TYPES = {
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e4m3fnuz": "f8e4m3fnuz",
    "float8_e5m2fnuz": "f8e5m2fnuz",
    "float8_e8m0fnu": "e8m0",
}
_OTHER_TYPES = {**_F8_TYPES, "float4_e2m1fn": "f4e2m1", "float4_e2m1fn_x2": "f4e2m1", "bool": "bool", "bool_": "bool"}


def _is_from(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def current_stream(array: Any) -> int | None:
    """The stream that the array's framework is using, if it is on a GPU and the framework has such a thing."""
    if _is_from(array, "torch", "Tensor"):
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(array.get_device())) if array.is_cuda else None
    if _is_from(array, "cupy", "ndarray"):
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)
    return None


def export(array: Any, stream: int) -> tuple[object, str | None, bool | None]:
    """A DLPack capsule of the array itself, ready for use on `stream`; the name of its element type; and whether a
    kernel may write it. The last two are None where the capsule is to be believed.
    """
    if _is_from(array, "torch", "Tensor"):
        torch = sys.modules["torch"]
        f8 = _F8_TYPES.get(str(array.dtype).removeprefix("torch."))  # PyTorch before 2.9 cannot export these.
        # `__dlpack__` refuses a tensor that needs a gradient.
        return torch.utils.dlpack.to_dlpack(array.view(torch.uint8) if f8 else array), f8, None
    if _is_from(array, "jax", "Array"):
        # JAX calls every array read-only. One whose values it has copied to the host would go on showing that copy.
        return _capsule(array, stream), None, getattr(array, "_npy_value", None) is None
    return _capsule(array, stream), None, None


def _capsule(array: Any, stream: int) -> object:
    device_type = array.__dlpack_device__()[0]
    keywords = {}
    if current_stream(array) == stream:
        keywords["stream"] = _NO_WAIT
    elif device_type in (_CUDA, _CUDA_MANAGED):
        keywords["stream"] = stream or _CUDA_DEFAULT_STREAM
    elif device_type == _ROCM:
        keywords["stream"] = stream
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False, **keywords)
    except TypeError:  # from before DLPack 1
        return array.__dlpack__(**keywords)


def is_torch_class(array_class: Any) -> bool:
    """Raises for a subclass whose value is not its memory: a fake, functional or distributed tensor, say."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor is None or not issubclass(array_class, tensor):
        return False
    if array_class.__torch_dispatch__ is not tensor.__torch_dispatch__:
        raise TypeError(
            f"a {array_class.__name__} is not plain memory; use `kiln.torch.operator`, or a `torch.library.custom_op`"
        )
    return True


def is_tracing() -> bool:
    """Whether `torch.jit.trace`, `make_fx` or `torch.export` is recording this thread's operations."""
    proxy_tensor = sys.modules.get("torch.fx.experimental.proxy_tensor")
    has_proxies = proxy_tensor is not None and proxy_tensor.get_proxy_mode() is not None
    return has_proxies or bool(sys.modules["torch"]._C._is_tracing())


def torch_functions() -> tuple[Callable[..., object], ...]:
    """What every call with PyTorch's tensors needs, in the order of `Functions` in torch_tensors.cpp."""
    torch = sys.modules["torch"]
    core = torch._C
    bump = core._increment_version
    bump_all = bump if torch.__version__ >= "2.5" else lambda tensors: [*map(bump, tensors)]
    signs = core._len_torch_dispatch_stack, core._is_torch_function_mode_enabled, core._is_tracing
    negative = core.DispatchKey.Negative
    return torch.Tensor.is_neg, lambda tensor: core._dispatch_keys(tensor).has(negative), bump_all, is_tracing, *signs


def place_of(array: Any, stream: Any) -> tuple[int, int, int]:
    """DLPack's type and number of the array's device, and the handle of `stream` or else of the current one there."""
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"a {type(array).__name__} is not an array")
    device_type, number = array.__dlpack_device__()
    return device_type, number, (current_stream(array) or 0) if stream is None else stream_handle(stream)


def stream_handle(stream: Any) -> int:
    """Of an integer, or a stream of PyTorch, CuPy or anything with `__cuda_stream__`."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"`stream` must be a stream or its handle, and is {stream!r}")
    return handle


def scratch_range(array: Any) -> tuple[int, int, bool]:
    """The address and bytes of a dense array of PyTorch or CuPy, and whether it is on a GPU."""
    if _is_from(array, "torch", "Tensor") and array.is_contiguous():
        return array.data_ptr(), array.nbytes, array.is_cuda
    if _is_from(array, "cupy", "ndarray") and array.flags.c_contiguous:
        return array.data.ptr, array.nbytes, True
    raise TypeError("`scratch` must be a contiguous array of PyTorch or CuPy")


def plain_value(value: Any) -> bool | int | float | str:
    """A framework's scalar as Python's own, or its element type by Kiln's name."""
    if _is_from(value, "numpy", "bool_"):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if sized := re.fullmatch(r"(i|u|f|bf)(?:nt|int|loat)(4|8|16|32|64)", name):
        return "".join(sized.groups(""))
    if name in _OTHER_TYPES:
        return _OTHER_TYPES[name]
    raise TypeError(f"a {type(value).__name__} is not an array, a number or an element type")


def source_text(value: Any) -> str:
    """What `Kernel.specialize` is given, in Kiln's language. A string is in that already."""
    if isinstance(value, str):
        return value
    if isinstance(value, (list, tuple, range)):
        return f"[{', '.join(map(source_text, value))}]"
    if callable(value) and not isinstance(value, type):
        raise TypeError("a function is given as Kiln's text, such as 'fn(x) = max(x, 0)'")
    if value is None:
        return "None"
    return str(value if isinstance(value, bool) else plain_value(value)).lower()
