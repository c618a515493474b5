"""Compares the generated source and the chosen schedule of every library kernel, on six targets, between two versions.

A version is a commit, which is built without LLVM, or the path of a `kiln` program. The status is 1 if they differ.
"""

import argparse
import filecmp
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGETS = ("sm_61", "sm_80", "sm_89", "sm_90a", "gfx942", "gfx1100")

# A kernel that is not named here is compiled once, with its defaults.
_HEADS = ["-D P=64 -D N=128"]
SETTINGS = {
    "gemm": ["", "-D T=bf16", "-D T=bf16 B=unit0 M=16", "-D T=f8e4m3 -D U=bf16 B=unit0", "-D T=i8 -D U=i32 B=unit0"],
    "batched_gemm": ["-D T=bf16"],
    "grouped_gemm": ["-D T=bf16"],
    "grouped_gemm_backward": ["-D T=bf16"],
    "linear": ["-D T=bf16 bias=present"],
    "quantized_gemm": ["M=16"],
    "cumsum": ["", "R=1"],
    "recurrence": ["", "R=1"],
    "selective_scan": ["-D T=bf16 -D SOFTPLUS=true z=present D=present"],
    "selective_scan_backward": ["-D T=bf16 -D SOFTPLUS=true z=present dz=present"],
    "norm": ["-D N=4096"],
    "norm_backward": ["-D N=4096"],
    "chunked_scan": _HEADS,
    "chunked_scan_backward": _HEADS,
    "chunked_scan_update": _HEADS,
    "fft_conv": ["-D N=4096"],
    "fft_conv_backward": ["-D N=4096"],
    "attention": ["-D D=128", "-D D=128 -D CAUSAL=true"],
    "attention_backward": ["-D D=128 -D CAUSAL=true"],
    "packed_attention": ["-D D=128"],
    "packed_attention_backward": ["-D D=128"],
    "paged_attention": ["-D D=128 -D PAGE=16"],
    "latent_attention": ["-D D=512 -D ROPE=64 -D PAGE=64"],
    "decode_attention": ["-D D=128 -D PAGE=64"],
    "delta_step": ["-D DK=128"],
}


def cases() -> list[tuple[str, str, str]]:
    names = [path.stem for path in sorted(ROOT.glob("kernels/*.kiln")) if "\nkernel " in "\n" + path.read_text()]
    return [(name, *rest) for name in names for rest in product(SETTINGS.get(name, [""]), TARGETS)]


def record(kiln: Path, folder: Path) -> None:
    """Writes two files for each case. A refusal is recorded like any other result."""
    # With no vendor's compiler in sight, the choice depends on Kiln alone.
    environment = {**os.environ, "KILN_NVRTC": os.devnull, "KILN_HIPRTC": os.devnull, "KILN_NO_CACHE": "1"}

    def output(*words: str) -> str:
        result = subprocess.run([kiln, *words], env=environment, capture_output=True, text=True, check=False)
        return result.stdout or result.stderr

    def record_case(case: tuple[str, str, str]) -> None:
        name, settings, target = case
        words = [f"lib:{name}", *settings.split(), "-arch", target]
        stem = ",".join([name, *settings.replace("-D ", "").split(), target])
        (folder / f"{stem}.schedule").write_text(output("explain", *words).partition("\n")[0] + "\n")
        (folder / f"{stem}.source").write_text(output("compile", *words, "--emit", "source"))

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(record_case, cases()))


def record_version(version: str, folder: Path) -> None:
    if Path(version).is_file():
        record(Path(version).resolve(), folder)
        return
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", version], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
        for command in ("cmake --preset no-llvm -DKILN_BUILD_TESTS=OFF", "cmake --build build-no-llvm --target kiln"):
            environment = {**os.environ, "CCACHE_BASEDIR": tree}
            subprocess.run(command.split(), cwd=tree, env=environment, stdout=subprocess.DEVNULL, check=True)
        record(Path(tree, "build-no-llvm", "kiln"), folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old")
    parser.add_argument("new", nargs="?", default=str(ROOT / "build" / "kiln"), help="by default, build/kiln")
    parser.add_argument("--into", type=Path, default=ROOT / "build" / "pin", help="where the records go")
    options = parser.parse_args()

    old, new = options.into / "old", options.into / "new"
    record_version(options.old, old)
    record_version(options.new, new)
    same, different, _ = filecmp.cmpfiles(old, new, sorted(path.name for path in new.iterdir()), shallow=False)
    print(
        *different,
        f"{len(different)} of {len(same) + len(different)} records differ; see diff -r {old} {new}",
        sep="\n",
    )
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
