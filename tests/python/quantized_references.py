"""The weights that each format's bytes stand for, in float64, one at a time from the format's definition."""

import struct

import torch

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def _half(block, at):
    return struct.unpack_from("<e", block, at)[0]


def _signed(byte):
    return byte - 256 * (byte >= 128)


def _q4_0(block, i):
    return _half(block, 0) * ((block[2 + i % 16] >> 4 * (i // 16) & 15) - 8)


def _q8_0(block, i):
    return _half(block, 0) * _signed(block[2 + i])


def _q4_k(block, i):
    group, packed = i // 32, block[4:16]
    if group < 4:
        scale, offset = packed[group] % 64, packed[group + 4] % 64
    else:
        scale = packed[group + 4] % 16 + packed[group - 4] // 64 * 16
        offset = packed[group + 4] // 16 + packed[group] // 64 * 16
    code = block[16 + i // 64 * 32 + i % 32] >> 4 * (group % 2) & 15
    return _half(block, 0) * scale * code - _half(block, 2) * offset


def _q6_k(block, i):
    half, quarter = i // 128, i % 128 // 32
    low = block[64 * half + i % 64] >> 4 * (quarter // 2) & 15
    high = block[128 + 32 * half + i % 32] >> 2 * quarter & 3
    return _half(block, 208) * _signed(block[192 + i // 16]) * (16 * high + low - 32)


# The weights and bytes of a block, its weight number i, and where its f16s start.
GGUF = {
    "Q4_0": (32, 18, _q4_0, [0]),
    "Q8_0": (32, 34, _q8_0, [0]),
    "Q4_K": (256, 144, _q4_k, [0, 2]),
    "Q6_K": (256, 210, _q6_k, [208]),
}


def random_gguf(name, rows, blocks):
    """Bytes of every value, with scales of either sign; and the weights."""
    length, size, weight, halves = GGUF[name]
    W = torch.randint(256, (rows, blocks, size), dtype=torch.uint8)
    for at in halves:
        W[..., at : at + 2] = (torch.randn(rows, blocks, 1) / 64).half().view(torch.uint8)
    weights = [weight(block, i) for block in map(bytes, W.flatten(0, 1).tolist()) for i in range(length)]
    return W.flatten(1), torch.tensor(weights, dtype=torch.float64).view(rows, blocks * length)


def nibbles(packed):
    return torch.stack([packed % 16, packed // 16], -1).flatten(-2).long()


def f4(packed):
    return torch.tensor(E2M1 + [-value for value in E2M1], dtype=torch.float64)[nibbles(packed)]
