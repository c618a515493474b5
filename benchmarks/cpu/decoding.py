"""Times the example `generate` against llama.cpp and PyTorch on SmolLM2-135M-Instruct, on one thread of the CPU.

Each figure is CPU time for a token: a long run less a short one, so that loading does not count. The contestants take
turns, and the medians of the rounds are printed. llama-bench and llama-quantize must be on the PATH.
"""

import argparse
import functools
import os
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf_file
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = 4
Contestant = Callable[[int], float]  # the CPU seconds for that many tokens


def cpu_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"KILN_THREADS": "1", "KILN_ARCH": "cpu"}
    subprocess.run([str(word) for word in command], env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def kiln(program: Path, model: Path, tokens: int) -> float:
    return cpu_seconds(program, model, "The", "-n", tokens, "--ignore-stops")


def llama_cpp(model: Path, tokens: int) -> float:
    return cpu_seconds("llama-bench", "-m", model, "-p", 0, "-n", tokens, "-t", 1, "-r", 1, "-ngl", 0)


@torch.inference_mode()
def pytorch(model: Any, tokens: int) -> float:
    start = time.process_time()
    model.generate(torch.tensor([[504]]), min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generate", type=Path, help="the built example")
    parser.add_argument("folder", type=Path, help="where the GGUF files are made and kept, about 800 MB")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--formats", nargs="+", default=["Q8_0", "Q4_0", "F32", "BF16"])
    options = parser.parse_args()

    torch.set_num_threads(1)
    published = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    model = AutoModelForCausalLM.from_pretrained(published, dtype=torch.float32)
    files = {name: options.folder / f"{name}.gguf" for name in ("F32", "Q8_0", "Q4_0")} | {"BF16": published}
    options.folder.mkdir(parents=True, exist_ok=True)
    if not files["F32"].exists():
        gguf_file.write(files["F32"], model, published / "tokenizer.json")

    print("weights  Kiln, ms  peer, ms  speed-up (least to most)  peer")
    for name in options.formats:
        if not files[name].exists():
            cpu_seconds("llama-quantize", files["F32"], files[name], name)
        is_quantised = name.startswith("Q")
        ours: Contestant = functools.partial(kiln, options.generate.resolve(), files[name])
        peer = functools.partial(llama_cpp, files[name]) if is_quantised else functools.partial(pytorch, model)
        ours(SHORT), peer(SHORT)  # This fills the caches.
        rounds = [
            [(run(SHORT + options.tokens) - run(SHORT)) * 1000 / options.tokens for run in (ours, peer)]
            for _ in range(options.rounds)
        ]
        own, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratios = [other / mine for mine, other in rounds]
        speed_up = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:8} {own:8.2f}  {theirs:8.2f}  {speed_up:24}  {'llama.cpp' if is_quantised else 'PyTorch in f32'}")


if __name__ == "__main__":
    main()
