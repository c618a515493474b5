"""What a warm call costs the host from Python, beside PyTorch's own. It uses the GPU if PyTorch has one."""

import functools
import statistics
import time
from collections.abc import Callable

import torch

import kiln
import kiln.torch

ROUNDS, CALLS = 31, 100  # So few calls never fill the GPU's queue.


def both_passes(product: Callable[..., torch.Tensor], a: torch.Tensor, b: torch.Tensor, seed: torch.Tensor) -> object:
    return torch.autograd.grad(product(a, b), a, seed)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b, c = (torch.randn(16, 16, device=device) for _ in range(3))
    trained = a.clone().requires_grad_()
    gemm = kiln.Jit().load("lib:gemm")
    own = kiln.torch.operator(gemm)
    gemm(a, b, c)
    torch.testing.assert_close(c, a @ b, atol=1e-4, rtol=0)
    contenders: dict[str, Callable[[], object]] = {
        "torch.add(a, b)": lambda: torch.add(a, b),
        "torch.add(a, b, out=c)": lambda: torch.add(a, b, out=c),
        "Kernel": lambda: gemm(a, b, c),
    }
    products: dict[str, Callable[..., torch.Tensor]] = {
        "torch.mm": torch.mm,
        "kiln.torch.operator": own,
        "kiln.torch.gemm": kiln.torch.gemm,
    }
    for name, product in products.items():
        contenders[name] = functools.partial(product, a, b)
        contenders[f"{name}, with autograd"] = functools.partial(product, trained, b)
        contenders[f"{name}, and its backward"] = functools.partial(both_passes, product, trained, b, c)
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
        print(f"{name:40} {1e6 * statistics.median(times):6.2f} us on {device}")


if __name__ == "__main__":
    main()
