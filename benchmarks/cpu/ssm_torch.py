"""Prints the seconds that a plain PyTorch loop over time takes for the selective scan, with its gate.

Usage: ssm_torch.py THREADS CHANNELS LENGTH STATES
"""

import sys
import time

import torch


def main() -> None:
    threads, channels, length, states = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    u, delta, z = torch.rand(3, channels, length) * 2 - 1
    b, c = torch.rand(2, states, length) * 2 - 1
    a = -torch.rand(channels, states)

    def scan() -> torch.Tensor:
        dt = torch.nn.functional.softplus(delta)
        scaled = dt * u
        h = torch.zeros(channels, states)
        steps = []
        for t in range(length):
            h = torch.exp(dt[:, t, None] * a) * h + scaled[:, t, None] * b[:, t]
            steps.append(h @ c[:, t])
        return torch.stack(steps, dim=1) * torch.nn.functional.silu(z)

    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        scan()
        seconds.append(time.perf_counter() - start)
    print(sorted(seconds)[1])


if __name__ == "__main__":
    main()
