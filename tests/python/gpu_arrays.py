"""Host memory that says it is on a GPU, which is what the fake drivers take."""

import ctypes

import numpy as np

CUDA, ROCM = 2, 10
_api = ctypes.pythonapi
_api.PyCapsule_GetPointer.restype = ctypes.c_void_p
_api.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]
_api.PyCapsule_New.restype = ctypes.py_object
_api.PyCapsule_New.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]


class PlainArray:
    """Like JAX's: it has `__dlpack__`, from before version 1, and no current stream."""

    def __init__(self, device_type, *shape, dtype="f4"):
        self.device_type, self.array, self.streams = device_type, np.zeros(shape, dtype), []

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        self.capsule = self.array.__dlpack__()
        self.address = _api.PyCapsule_GetPointer(self.capsule, b"dltensor")
        ctypes.c_int.from_address(self.address + 8).value = self.device_type
        return self.capsule


stream_queries = []


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
def _describe(array, result):
    array.__dlpack__()
    ctypes.memmove(result, array.address, 48)
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
def _current_stream(device_type, index, result):
    stream_queries.append((device_type, index))
    result[0] = None
    return 0


_NAME = b"dlpack_exchange_api"
_table = (ctypes.c_void_p * 7)(1, 0, 0, 0, 0, *(ctypes.cast(f, ctypes.c_void_p) for f in (_describe, _current_stream)))


class TorchLikeArray(PlainArray):
    """Like PyTorch's: it has DLPack's exchange table, and calls its device `cuda` whoever made it."""

    __dlpack_c_exchange_api__ = _api.PyCapsule_New(_table, _NAME, None)
    device = "cuda:0"
