"""What a warm call costs the host from Python, beside `torch.add`. It uses the GPU if PyTorch has one."""

import statistics
import time
from collections.abc import Callable

import torch

import kiln
import kiln.torch

ROUNDS, CALLS = 101, 100  # So few calls never fill the GPU's queue.


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b, c = (torch.randn(16, 16, device=device) for _ in range(3))
    trained = a.clone().requires_grad_()
    gemm = kiln.Jit().load("lib:gemm")
    gemm(a, b, c)
    torch.testing.assert_close(c, a @ b, atol=1e-4, rtol=0)
    contenders: dict[str, Callable[[], object]] = {
        "torch.add(a, b)": lambda: torch.add(a, b),
        "torch.add(a, b, out=c)": lambda: torch.add(a, b, out=c),
        "Kernel": lambda: gemm(a, b, c),
        "kiln.torch.gemm": lambda: kiln.torch.gemm(a, b),
        "kiln.torch.gemm, with autograd": lambda: kiln.torch.gemm(trained, b),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            if device == "cuda":
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            seconds[name].append((time.perf_counter() - start) / CALLS)
    for name, times in seconds.items():
        print(f"{name:32} {1e6 * statistics.median(times):6.2f} us on {device}")


if __name__ == "__main__":
    main()
