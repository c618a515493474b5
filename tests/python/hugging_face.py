"""Trains and decodes tiny models of `transformers` on plain PyTorch and on Kiln. Prints, as JSON, how far the two are
apart, and how often each kernel was launched.
"""

import collections
import contextlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch
import transformers.modeling_utils

SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
HYBRID = SMALL | {"intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "mamba_d_state": 16}
HEADS = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_n_groups": 1, "mamba_chunk_size": 8}
SHARED = {"num_hidden_layers": 3, "layers_block_type": ["mamba", "mamba", "hybrid"], "tie_word_embeddings": False}
LINEAR = HYBRID | {"layer_types": ["linear_attention", "full_attention"], "pad_token_id": 0, "eos_token_id": 1}
DELTA = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
CONFIGS = {
    "Mamba": SMALL,
    "FalconMamba": SMALL | {"time_step_rank": 16},
    "Jamba": HYBRID | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "num_experts_per_tok": 1},
    "Zamba": HYBRID | SHARED,
    "Mamba2": SMALL | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 16, "chunk_size": 8},
    "Bamba": HYBRID | HEADS | {"attn_layer_indices": [1]},
    "FalconH1": HYBRID | HEADS | {"mamba_d_ssm": 64},
    "GraniteMoeHybrid": HYBRID | HEADS | {"layer_types": ["mamba", "attention"], "num_local_experts": 0},
    "Zamba2": HYBRID | SHARED | {"n_mamba_heads": 4, "chunk_size": 32, "time_step_min": 1e-6},
    "Lfm2": HYBRID | {"layer_types": ["conv", "full_attention"]},
    "Qwen3Next": LINEAR | DELTA | {"head_dim": 16, "mlp_only_layers": [0, 1]},
    "KimiLinear": LINEAR | {"linear_num_heads": 2, "linear_head_dim": 8, "mlp_layer_types": ["dense"] * 2},
}


def make(name, device="cpu", **changes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**CONFIGS[name], **changes)
    model = getattr(transformers, f"{name}ForCausalLM")(config)
    return model.to(device), torch.randint(3, 64, (2, 21)).to(device)


def exercise(model, tokens):
    model.train()(tokens, labels=tokens, use_cache=False).loss.backward()
    gradients = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
    decoded = model.eval().generate(
        tokens, min_new_tokens=3, max_new_tokens=3, do_sample=False, return_dict_in_generate=True, output_logits=True
    )
    return {"gradients": gradients.cpu().numpy(), "logits": torch.stack(decoded.logits).cpu().numpy()}


def on_plain_pytorch(name):
    is_asked = transformers.__version__.startswith("4.") and name in ("Jamba", "Zamba")
    return exercise(*make(name, **({"use_mamba_kernels": False} if is_asked else {})))


@contextlib.contextmanager
def counting_launches():
    from kiln.torch import _settings
    from kiln.torch._operator import Operator

    counts, start = collections.Counter(), Operator.start

    def counted(operator, named):
        counts[operator.name] += 1
        return start(operator, named)

    # A call that is remembered would pass by `start`.
    with mock.patch.object(Operator, "start", counted), mock.patch.object(Operator, "_remember"):
        _settings.use(_settings._jit)
        yield counts


def launches_when_traced(device):
    model, tokens = make("Mamba2", device)
    options = {"use_cache": False, "return_dict": False}
    compiled = torch.compile(model.eval(), fullgraph=True, backend="eager")
    exported = torch.export.export(model, (tokens,), options).module()
    with counting_launches() as launches:
        torch.testing.assert_close(compiled(tokens, **options), exported(tokens, **options))
    return launches


def main(names):
    torch.set_num_threads(1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as before_the_drop_ins:
        expected = {name: before_the_drop_ins.submit(on_plain_pytorch, name) for name in names}
        import kiln.dropins

        kiln.dropins.install()
        device, report = "cuda" if torch.cuda.is_available() else "cpu", {}
        for name in names:
            with counting_launches() as launches:
                results = exercise(*make(name, device))
            errors = {
                key: float(abs(results[key] - wanted).max() / abs(wanted).max())
                for key, wanted in expected[name].result().items()
            }
            report[name] = {"errors": errors, "launches": launches}
    print(json.dumps(report | {"traced": launches_when_traced(device)}))


if __name__ == "__main__":
    main(sys.argv[1:] or list(CONFIGS))
