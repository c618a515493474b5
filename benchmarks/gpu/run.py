#!/usr/bin/env python3
"""Times Kiln beside cuBLAS, CUB, a plain copy and the other peers that are installed. Every result is checked first."""

import argparse
import ctypes
import dataclasses
import functools
import importlib
import importlib.util
import itertools
import json
import os
import pathlib
import re
import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

Text, Real, Address = ctypes.c_char_p, ctypes.c_double, ctypes.c_void_p
Report = ctypes.CFUNCTYPE(None, Text, Real, Real, Real, Text, Text)
Contest = Callable[[list[str], Any], None]  # takes Kiln's settings, and a function that can serve as a `Report`
ForeignGemm = ctypes.CFUNCTYPE(None, Address, Address, Address, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_bool)

_GEMM_SUITE = r"gemm/bf16/(?!4095x|256x)\d+x\d+x\d+/"
SUITES = {  # by the names of their cases
    "GEMM, B as [K, N]": f"{_GEMM_SUITE}mk,kn$",
    "GEMM, B as [N, K]": f"{_GEMM_SUITE}mk,nk$",
    **{f"selective scan, {form}": f"selective-scan-{form}/" for form in ("forward", "backward", "deterministic")},
    **{f"FFT convolution, {form}": f"fft-conv-{form}/f16/64x" for form in ("forward", "backward")},
    "plain kernels": "plain/",
}


@dataclasses.dataclass
class Result:
    case: str
    contender: str
    seconds: float
    first_seconds: float
    speed: float  # as a multiple of the case's own peer's
    peer: str


def load_triton() -> Any:
    if not (importlib.util.find_spec("triton") and importlib.util.find_spec("torch")):
        return None
    return ForeignGemm(importlib.import_module("triton_peer").gemm)


def native_contests(library: ctypes.CDLL, triton: Any) -> dict[str, Contest]:
    def contest(index: int, settings: list[str], report: Any) -> None:
        array = (Text * len(settings))(*(setting.encode() for setting in settings))
        library.kiln_benchmark_run(index, array, len(settings), triton, Report(report))

    names = itertools.takewhile(bool, map(library.kiln_benchmark_case_name, itertools.count()))
    return {name.decode(): functools.partial(contest, index) for index, name in enumerate(names)}


def layer_contests() -> dict[str, Contest]:
    if not (importlib.util.find_spec("kiln") and importlib.util.find_spec("torch")):
        print("the layers are skipped: they need the packages kiln and torch", file=sys.stderr)
        return {}

    def contest(name: str, settings: list[str], report: Any) -> None:
        try:
            problem = cases[name]()
        except ImportError as error:
            print(f"{name} is skipped: {error}", file=sys.stderr)
        else:
            importlib.import_module("layer_contest").run_case(problem, settings, report)

    modules = (
        "mamba_cases",
        "mamba3_cases",
        "sequence_cases",
        "delta_cases",
        "plain_cases",
        "plain_product_cases",
        "example_cases",
        "older_card_cases",
        "quantized_cases",
        "gradient_cases",
        "derived_library_cases",
    )
    cases = {name: make for module in modules for name, make in importlib.import_module(module).CASES.items()}
    return {name: functools.partial(contest, name) for name in cases}


def run_case(case: str, contest: Contest, settings: list[str]) -> tuple[list[Result], bool]:
    """Gives the results, the peer's first, and whether every contender ran and was right."""
    results: list[Result] = []
    failures: list[bytes] = []

    def report(name: bytes, seconds: float, first: float, rate: float, unit: bytes, error: bytes | None) -> None:
        if error is not None:
            failures.append(name)
            print(f"{case}: {name.decode()}: {error.decode()}", file=sys.stderr)
            return
        peer_name, peer_seconds = (results[0].contender, results[0].seconds) if results else (name.decode(), seconds)
        results.append(Result(case, name.decode(), seconds, first, peer_seconds / seconds, peer_name))
        figures = f"{1e6 * seconds:9.1f} us {rate:7.1f} {unit.decode():7} {peer_seconds / seconds:6.3f}x"
        print(f"{case:44} {figures}  {name.decode()}", flush=True)

    contest(settings, report)
    return results, not failures


def summarise(results: list[Result]) -> None:
    for (suite, pattern), contender in itertools.product(SUITES.items(), ("Kiln", "Kiln, tuned", "Triton")):
        if speeds := [r.speed for r in results if r.contender == contender and re.match(pattern, r.case)]:
            figures = f"{statistics.geometric_mean(speeds):.3f}x over {len(speeds)} cases, at worst {min(speeds):.3f}x"
            print(f"{suite:32} geometric mean {figures}  {contender}")
    for result in results:
        if result.case == results[0].case and result.contender in ("Kiln", "Triton"):
            seconds = result.first_seconds
            print(f"{result.contender}: {seconds:.2f} s from an empty cache to this process's first result")


def draw(results: list[Result], device: str, path: pathlib.Path) -> None:
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kiln", "font.size": 9})
    rows = list(dict.fromkeys((result.case, result.peer) for result in results))
    figure, axes = pyplot.subplots(figsize=(9, 1 + 0.22 * len(rows)), layout="constrained")
    for contender, marker in (("Kiln", "o"), ("Kiln, tuned", "+"), ("Triton", "x")):
        own = [result for result in results if result.contender == contender]
        if own:
            axes.plot([r.speed for r in own], [rows.index((r.case, r.peer)) for r in own], marker, label=contender)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_yticks(range(len(rows)), [f"{case}  ({peer})" for case, peer in rows])
    axes.set(xlabel=f"Speed as a multiple of the peer's, on {device}", xlim=(0, None), ylim=(len(rows), -1))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def parse_arguments() -> argparse.Namespace:
    built = pathlib.Path(__file__).parents[2] / "build" / "libkiln_gpu_benchmark.so"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions that pick cases by name")
    parser.add_argument("--tune", action="store_true", help="also time Kiln after a search")
    parser.add_argument("--try", dest="tries", action="append", default=[], help='also time "BM=64; warps=4"')
    parser.add_argument("--no-triton", action="store_true")
    parser.add_argument("--json", type=pathlib.Path, help="where to write the results")
    parser.add_argument("--chart", type=pathlib.Path, help="where to draw them, as SVG; needs matplotlib")
    parser.add_argument("--library", type=pathlib.Path, default=built, help="built with -DKILN_BUILD_BENCHMARKS=ON")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    if not options.library.exists():
        sys.exit(f"{options.library} is missing: configure with -DKILN_BUILD_BENCHMARKS=ON and build")
    library = ctypes.CDLL(str(options.library.resolve()))
    library.kiln_benchmark_case_name.restype = library.kiln_benchmark_device_name.restype = Text
    device = library.kiln_benchmark_device_name()
    if device is None:
        sys.exit("the benchmark needs an NVIDIA GPU")
    print(device.decode())

    triton = None if options.no_triton else load_triton()
    settings = ["", *(["tuned"] if options.tune else []), *options.tries]
    results: list[Result] = []
    all_right = True
    for name, contest in (native_contests(library, triton) | layer_contests()).items():
        if any(re.search(pattern, name) for pattern in options.patterns):
            more, is_right = run_case(name, contest, settings)
            results += more
            all_right = all_right and is_right
    summarise(results)

    if options.json:
        report = {"device": device.decode(), "results": [dataclasses.asdict(result) for result in results]}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    if options.chart:
        draw(results, device.decode(), options.chart)
    return 0 if all_right else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TRITON_CACHE_DIR"] = empty_cache
        sys.exit(main())
