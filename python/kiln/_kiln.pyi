from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

from kiln._signatures import Formula, Parameter

_Path: TypeAlias = str | PathLike[str]

__version__: str

class Error(RuntimeError):
    """A mistake of the caller's, or a limit of the machine."""

class InternalError(RuntimeError):
    """A bug in Kiln."""

class KilnWarning(UserWarning):
    """A likely mistake in a kernel, or something that Kiln had to go without, such as its cache."""

@final
class Placeholder:
    """A type and a shape, which stand for a host array wherever nothing is run."""

    def __init__(self, type: object, shape: Sequence[int]) -> None: ...
    @property
    def type(self) -> str:
        """As Kiln names it: `f32`, say."""

    @property
    def shape(self) -> tuple[int, ...]: ...

@final
class Kernel:
    """A kernel, for any arguments and any device. Any thread may call it, and it can be copied and pickled."""

    @property
    def name(self) -> str: ...
    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """In the order of a call, and then the compile-time ones, less those that are functions."""

    @property
    def sizes(self) -> tuple[str, ...]:
        """The names of the run-time sizes in its shapes."""

    def outputs(self, *arguments: object, **named: object) -> dict[str, Placeholder]:
        """The `out` tensors of a call that leaves them out. An optional one is listed if the arguments decide it.

        Any array may be a `Placeholder`. A size that only an output has is given by its name. Nothing is compiled.
        """

    def constants(self, *arguments: object, **named: object) -> dict[str, str | int | float | bool]:
        """For the same arguments, the compile-time parameters that are not left to the compiler."""

    def __call__(self, *arguments: object, **named: object) -> None:
        """Runs where the arrays are, on their framework's current stream.

        Arguments are arrays, numbers, types, or None for one that is left out. Compile-time parameters go by name, as
        do the options `stream`, `threads`, `tf32`, `debug`, `batch_invariant` and `scratch`.
        """

    def prepare(self, *arguments: object, **named: object) -> int:
        """Does all of a call but run it, and gives the bytes of scratch memory that it needs."""

    def specialize(self, **parameters: object) -> Kernel:
        """The kernel with other functions or candidates, as in `specialize(act="fn(x) = max(x, 0)", BM=[64, 128])`."""

    def gradient(self) -> Kernel:
        """`NAME_backward`: that of the kernel's own file or bundle if there is one, and else a derived kernel."""

    def explain(self, *arguments: object, **named: object) -> str:
        """What the compiler does with each line, for such a call. Nothing is run.

        With no arrays, it takes compile-time parameters and sizes by name, as `kiln explain` does.
        """

@final
class Bundle:
    """Kernels that `kiln bundle` compiled ahead of time. Load only a bundle that you would run as a program."""

    def __init__(self, path: _Path) -> None: ...
    @staticmethod
    def from_bytes(data: bytes) -> Bundle: ...
    @property
    def kernel_names(self) -> list[str]: ...
    def kernel(self, name: str = "") -> Kernel:
        """A call that none of its images serves raises `Error`, saying what to add."""

@final
class TuneResult:
    @property
    def choice(self) -> str: ...
    @property
    def seconds(self) -> float: ...
    @property
    def seconds_before(self) -> float: ...
    @property
    def timed(self) -> int: ...
    @property
    def dropped(self) -> int: ...

@final
class Jit:
    """A compiler with its cache. An option that is left out gives way to its environment variable."""

    def __init__(
        self,
        arch: str = "",
        *,
        mode: Literal["native", "interpret", "simulate"] = "native",
        cache_dir: _Path | None = None,
        cache_size: int = 0,
        cache_url: str = "",
        no_cache: bool = False,
        trust_cache: bool = False,
        strict: bool = False,
        record: _Path | None = None,
        line_info: bool = False,
        schedule: str = "",  # for experiments on the compiler, and not stable
    ) -> None: ...
    def load(self, program: _Path | Bundle, kernel: str = "") -> Kernel:
        """`program` is a `.kiln` file, the library's `lib:NAME`, or a bundle. `kernel` names one of several."""

    def compile(self, source: str, kernel: str = "") -> Kernel: ...
    def tune(
        self,
        kernel: Kernel,
        *arguments: object,
        trials: int = 48,
        progress: Callable[[int, int], None] | None = None,
        **named: object,
    ) -> TuneResult:
        """Finds and remembers the fastest code for such arguments, writing only to copies of the outputs.

        `progress` is told how many trials are done, and of how many.
        """

    @property
    def target(self) -> str:
        """Where no arrays say where to run: `sm_90a`, `gfx942` or `cpu`, say."""

    @property
    def compiled(self) -> int:
        """How many images it has compiled."""

    @property
    def recalled(self) -> int:
        """How many images it has read from the cache."""

def synchronize(array: object, stream: object = None) -> None:
    """Waits for `stream` on the array's GPU, or by default for its framework's current one.

    Raises `Error` if a launch there has failed a `require`, which the next call there would otherwise report.
    """

@final
class Survey:
    @property
    def filled(self) -> list[str]:
        """The tensors that are proved to be stored whole before they are read. Other outputs must start as zeros."""

    @property
    def has_dot(self) -> bool: ...

def survey(kernel: Kernel, /, *arguments: object, **named: object) -> Survey:
    """What the kernel's IR shows, for any call with these types, compile-time values and tensors, outputs included.

    It takes milliseconds. A bundle with no text shows nothing.
    """

def with_tape(kernel: Kernel, /) -> Kernel | None:
    """The kernel with one more output, which its `gradient()` reads. None if it is not to have one."""

def tape_size(taped: Kernel, /, **named: object) -> tuple[Formula, int]:
    """Of that output, for any sizes and for these. It is 0 where it would not pay. Open candidates take their first."""

def price_candidates(kernel: Kernel, gpu: int | None, /, **named: object) -> dict[tuple[Any, ...], float]:
    """The cost of such a call at large sizes, by the compile-time values that fit. With no compiler, none do."""

@final
class WarmCalls:
    """Does again what an operator did for a call with the same names, types, shapes, strides and settings."""

    def __init__(self, array_classes: tuple[type, ...], /) -> None:
        """Only arrays of these very classes are served."""

    def run(self, call: dict[str, Any], /) -> list[Any] | None:
        """Gives the outputs, or does nothing if no such call is remembered. It bumps no tensor's version."""

    def remember(
        self,
        call: dict[str, Any],
        free_scalars: set[str],
        kernel: Kernel,
        makers: Sequence[Callable[[], object]],
        places: Sequence[int],
        settings: dict[str, Any],
        guard: Callable[[], bool] | None,
    ) -> None:
        """While `guard` gives what it does now, such a call makes its outputs and calls `kernel` with the `settings`.

        The values of `free_scalars`, which are the same names each time, may differ between such calls.
        Each of `places` picks an argument from the call's values followed by its outputs, or is -1 for None.
        """

    def forget(self) -> None: ...

def kernel_from_files(jit: Jit, files: list[tuple[bytes, bytes]], kernel: str) -> Kernel: ...
def run_command(words: list[str]) -> int: ...

xla_handlers: dict[str, object]

def register_with_xla(key: str, kernel: Kernel, /) -> None: ...
def issue_warnings() -> None: ...
