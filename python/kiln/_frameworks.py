"""What the extension module asks about arrays, streams and types. It imports no framework."""

import numbers
import re
import sys
from typing import Any

_CUDA, _ROCM, _CUDA_MANAGED = 2, 10, 13  # DLPack's device types
_NO_WAIT = -1
_CUDA_DEFAULT_STREAM = 1


def _is_from(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def current_stream(array: Any) -> int | None:
    """The stream that the array's framework is using, if it is on a GPU and the framework has such a thing."""
    if _is_from(array, "torch", "Tensor"):
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(array.get_device())) if array.is_cuda else None
    if _is_from(array, "cupy", "ndarray"):
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)
    return None


def export(array: Any, stream: int) -> object:
    """A DLPack capsule of the array itself, ready for use on `stream`."""
    if _is_from(array, "torch", "Tensor"):
        return sys.modules["torch"].utils.dlpack.to_dlpack(array)  # `__dlpack__` refuses one that needs a gradient.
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
    if sized := re.fullmatch(r"(i|u|f|bf)(?:nt|int|loat)(8|16|32|64)(?:_(e4m3)fn|_(e5m2))?", name):
        return "".join(sized.groups(""))
    if name in ("bool", "bool_"):
        return "bool"
    raise TypeError(f"a {type(value).__name__} is not an array, a number or an element type")
