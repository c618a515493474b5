"""Writes a Llama of `transformers` as a GGUF file, which llama.cpp can run and quantise."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

F32, Q4_0, Q8_0 = 0, 2, 8  # as ggml numbers its types
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}
Encoder = Callable[[torch.Tensor], tuple[int, torch.Tensor]]


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _typed(value: Any) -> bytes:
    if isinstance(value, list):
        items = [_string(item) if isinstance(item, str) else struct.pack("<i", item) for item in value]
        return struct.pack("<IIQ", 9, 8 if isinstance(value[0], str) else 5, len(value)) + b"".join(items)
    if isinstance(value, str):
        return struct.pack("<I", 8) + _string(value)
    code, number = {bool: ("?", 7), int: ("I", 4), float: ("f", 6)}[type(value)]
    return struct.pack(f"<I{code}", number, value)


def _settings(config: Any, tokenizer: Any, pre: str) -> dict[str, Any]:
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    return {
        "general.architecture": "llama",
        "llama.block_count": config.num_hidden_layers,
        "llama.context_length": config.max_position_embeddings,
        "llama.embedding_length": config.hidden_size,
        "llama.feed_forward_length": config.intermediate_size,
        "llama.attention.head_count": config.num_attention_heads,
        "llama.attention.head_count_kv": config.num_key_value_heads,
        "llama.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "llama.rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in added else 1 for token in tokens],
        "tokenizer.ggml.merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "tokenizer.ggml.bos_token_id": config.bos_token_id,
        "tokenizer.ggml.eos_token_id": config.eos_token_id,
    }


def write(path: Path, model: Any, tokenizer: Path, pre: str = "smollm", encode: Encoder | None = None) -> None:
    """`encode` gives a matrix's type and its rows of bytes. Without it all is F32."""
    config = model.config
    settings = _settings(config, json.loads(tokenizer.read_bytes()), pre)
    tensors = dict(model.named_parameters())
    if config.rope_parameters["rope_type"] == "llama3":
        plain = config.rope_parameters["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        tensors["rope_freqs.weight"] = plain / model.model.rotary_emb.inv_freq
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    header += b"".join(_string(key) + _typed(value) for key, value in settings.items())
    data = bytearray()
    for name, tensor in tensors.items():
        shape = tensor.shape
        kind, values = encode(tensor.detach()) if encode and len(shape) == 2 else (F32, tensor.detach().float())
        if (
            "q_proj" in name or "k_proj" in name
        ):  # GGUF's RoPE pairs neighbours, where that of transformers pairs halves.
            values = values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2)
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        header += _string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += values.numpy().tobytes()
        data += bytes(-len(data) % 32)
    path.write_bytes(header + bytes(-len(header) % 32) + data)
