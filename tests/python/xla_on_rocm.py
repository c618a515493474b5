"""Plays XLA for the ROCm handler, over the fake driver. Every field of a call frame is a word, or is padded to one."""

import ctypes

import numpy as np
from gpu_arrays import _api

import kiln
from kiln._kiln import register_with_xla, xla_handlers

STRING, F32, CONTEXT = 4, 11, 0xC0DE
Function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64))
kept, errors, lent = [], [], {}


def address(values, dtype="u8"):
    kept.append(np.array(values, dtype))
    return kept[-1].ctypes.data


def function(work):
    kept.append(Function(work))
    return ctypes.cast(kept[-1], ctypes.c_void_p).value


def text(string):
    return address([address([*string.encode()], "u1"), len(string)])


def buffers(*arrays):
    items = [address([48, 0, F32, one.ctypes.data, one.ndim, address(one.shape)]) for one in arrays]
    return [40, 0, len(items), address([1] * len(items), "i4"), address(items)]


def create_error(arguments):
    errors.append(ctypes.string_at(arguments[2]).decode())
    return 1


def giving(value):
    return lambda arguments: arguments.__setitem__(3, value) if arguments[2] == CONTEXT else 1


def allocate(arguments):
    arguments[5] = address(np.zeros(arguments[3]), "u1")
    lent[arguments[5]] = arguments[3]


def free(arguments):
    lent[arguments[4]] -= arguments[3]


def launch(x, y, ordinal):
    api = [0] * 24
    api[6], api[10], api[15], api[16] = map(function, (create_error, giving(stream.value), allocate, free))
    api[23] = function(giving(ordinal))
    named = {"cleared": "y", "kernel": "key", "operands": "x", "options": "", "results": "y", "values": ""}
    attributes = [
        48,
        0,
        6,
        address([STRING] * 6, "i4"),
        *(address([*map(text, one)]) for one in (named, named.values())),
    ]
    frame = [168, 0, address(api), CONTEXT, 3, *buffers(x), *buffers(y), *attributes]
    return Function(_api.PyCapsule_GetPointer(xla_handlers["ROCM"], None))((ctypes.c_uint64 * len(frame))(*frame))


source = """kernel flip(x: f32[N], out y: f32[N]) {
  scratch t: f32[N]
  parallel n in 0..N { t[n] = x[n] }
  parallel n in 0..N { y[n] = t[N - 1 - n] }
}"""
register_with_xla("key", kiln.Jit().compile(source))
hip, stream, graph = ctypes.CDLL("libamdhip64.so"), ctypes.c_void_p(), ctypes.c_void_p()
assert hip.hipInit(0) == 0 and hip.hipStreamCreateWithFlags(ctypes.byref(stream), 0) == 0
x, y = np.ones((2, 100), "f4")

# The fake runs no kernel, but it does clear memory. What goes to a stream that is being captured waits in the graph.
assert hip.hipStreamBeginCapture(stream, 2) == 0
assert launch(x, y, ordinal=1) is None, errors
assert hip.hipStreamEndCapture(stream, ctypes.byref(graph)) == 0 and y.all()
assert hip.hipGraphLaunch(graph, stream) == 0 and not y.any()
assert [*lent.values()] == [0]

assert launch(x, y[:99], ordinal=0) == 1 and "`y` has shape [99]" in errors.pop()
assert launch(x, y, ordinal=2) == 1 and "hip:2" in errors.pop()
print("done")
