"""Checks and times a kernel beside a peer that PyTorch calls, as contest.cpp does for the others."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

import kiln

ROUNDS = 31
FLUSH_BYTES = 256 << 20
HEAD_START_CLOCKS = 50_000_000  # The host queues work meanwhile, so that no contender is charged for Python.

Run = Callable[[], object]
Report = Callable[[bytes, float, float, float, bytes, bytes | None], None]


@dataclasses.dataclass
class Problem:
    kernel: str
    arguments: dict[str, Any]
    expected: Mapping[str, Tensor]  # by the name of an output, whose leading part each one is
    tolerance: float
    peer_name: str
    peer: Run
    reset: Run = lambda: None  # restores what the kernel updates in place
    program: str | None = None  # if it is not the library's
    arch: str = ""  # if it is not the device's own
    is_forward: bool = False  # The arguments are for its gradient.
    start: Callable[[kiln.Kernel, dict[str, Any]], Run] | None = None  # in place of `bind`
    before: Run = lambda: None  # Kiln's other kernels, where the peer's one call does their work too
    after: Run = lambda: None

    def error(self) -> float:
        return max(relative_error(self.arguments[name], wanted) for name, wanted in self.expected.items())


Cases = dict[str, Callable[[], Problem]]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def uniform(*shape: int, low: float = 0, high: float = 1) -> Tensor:
    return torch.empty(shape, device="cuda").uniform_(low, high)


def relative_error(found: Tensor, wanted: Tensor) -> float:
    difference = found[tuple(map(slice, wanted.shape))].float() - wanted
    return float((difference.norm() / wanted.float().norm()).nan_to_num(torch.inf))


def copy_of(moved_bytes: int) -> Run:
    """A copy that moves as many bytes, half of them each way."""
    source, target = torch.randint(256, (2, moved_bytes // 2), dtype=torch.uint8, device="cuda")
    return lambda: target.copy_(source)


def taken_by(kernel: kiln.Kernel, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {one.name: arguments[one.name] for one in kernel.parameters if one.name in arguments}


def bind(kernel: kiln.Kernel, arguments: Mapping[str, Any]) -> Run:
    scratch = torch.empty(max(kernel.prepare(**arguments), 1), dtype=torch.uint8, device="cuda")
    return lambda: kernel(**arguments, scratch=scratch)


def check(problem: Problem, run: Run) -> None:
    for name in problem.expected:
        output = problem.arguments[name]
        output.fill_(torch.nan if output.is_floating_point() else -1)
    problem.reset()
    run()
    if (error := problem.error()) > problem.tolerance:
        raise kiln.Error(f"wrong result: the relative error is {error:.2g}, above {problem.tolerance:.2g}")


def time_interleaved(runs: list[Run], rounds: int = ROUNDS) -> list[float]:
    """Each round runs every contender once, from a cold L2 and starting with another."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    new_event: Any = torch.cuda.Event
    events = [[(new_event(enable_timing=True), new_event(enable_timing=True)) for _ in range(rounds)] for _ in runs]
    for run in runs:
        run()
    torch.cuda._sleep(HEAD_START_CLOCKS)  # type: ignore[no-untyped-call]
    for turn in range(rounds * len(runs)):
        number = turn // len(runs)
        index = (turn + number) % len(runs)
        start, stop = events[index][number]
        flush.zero_()
        start.record()
        runs[index]()
        stop.record()
    torch.cuda.synchronize()
    return [1e-3 * statistics.median(start.elapsed_time(stop) for start, stop in own) for own in events]


def _prepare(problem: Problem, setting: str) -> Run:
    constants, _, schedule = setting.partition(";")
    jit = kiln.Jit(problem.arch, no_cache=True, schedule=schedule)
    kernel = jit.load(problem.program or f"lib:{problem.kernel}", problem.kernel)
    kernel = kernel.gradient() if problem.is_forward else kernel
    words = [] if setting == "tuned" else constants.split()
    forced: dict[str, Any] = {name: int(value) for name, value in (word.split("=") for word in words)}
    arguments = problem.arguments | forced
    if setting == "tuned":
        jit.tune(kernel, trials=16, **arguments)
    run = (problem.start or bind)(kernel, arguments)
    return lambda: (problem.before(), run(), problem.after())


def run_case(problem: Problem, settings: list[str], report: Report) -> None:
    """Reports the peer first, and then each setting of Kiln's."""
    contenders = {problem.peer_name: (problem.peer, 0.0)}
    for setting in settings:
        name, start = f"Kiln, {setting}" if setting else "Kiln", time.perf_counter()
        try:
            run = _prepare(problem, setting)
            check(problem, run)
            contenders[name] = (run, time.perf_counter() - start)
        except kiln.Error as error:
            report(name.encode(), 0, 0, 0, b"", str(error).encode())
    moved_bytes = sum(value.nbytes for value in problem.arguments.values() if isinstance(value, Tensor))
    times = time_interleaved([run for run, _ in contenders.values()])
    for (name, (_, first_seconds)), seconds in zip(contenders.items(), times, strict=True):
        report(name.encode(), seconds, first_seconds, 1e-9 * moved_bytes / seconds, b"GB/s", None)
