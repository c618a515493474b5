"""Trains small models under DDP and both FSDPs, on the CPU. Prints, as JSON, how far each process's steps are from
those of a lone process, and how often it launched each kernel.
"""

import copy
import datetime
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import hugging_face
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor

import kiln.dropins
import kiln.torch as kt


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.rand(32) + 0.5), nn.Parameter(torch.randn(64) / 8)
        self.weight = nn.Parameter(torch.randn(64, 32) / 8)

    def forward(self, x):
        gate, up = kt.linear(kt.norm(x, self.scale, rms=True), self.weight, self.bias).chunk(2, -1)
        heads = kt.rope(up.unflatten(-1, (2, 16)), torch.arange(x.shape[1]), 0.5 ** torch.arange(8.0)).transpose(1, 2)
        up = kt.attention(heads, heads, heads, causal=True).transpose(1, 2).flatten(-2)
        return x + kt.recurrence(gate.sigmoid(), kt.swiglu(gate, up), dim=1)


class Operators(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layers = nn.Parameter(torch.randn(65, 32) / 8), nn.Sequential(Layer(), Layer())

    def forward(self, tokens, labels, use_cache):
        logits = kt.linear(self.layers(kt.embedding(self.table, tokens)), self.table)
        return {"loss": F.cross_entropy(logits[:, :-1].mT.float(), labels[:, 1:])}


def ddp(model, layers):
    return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def fsdp1(model, layers):
    policy = ModuleWrapPolicy({type(layers[0])})
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"), use_orig_params=True)


def fsdp2(model, layers, dtype=None):
    mesh = dist.init_device_mesh("cpu", (2,))
    for module in (*layers, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, torch.float32))
    return model


def fsdp2_in_bf16(model, layers):
    return fsdp2(model, layers, torch.bfloat16)


def weights(model):
    with FullyShardedDataParallel.summon_full_params(model), torch.no_grad():
        return [(w.full_tensor() if isinstance(w, DTensor) else w).flatten().clone() for w in model.parameters()]


def train(model, tokens):
    """Gives how far each weight has moved."""
    before, optimiser = weights(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        model(tokens, labels=tokens, use_cache=False)["loss"].backward()
        optimiser.step()
        optimiser.zero_grad()
    return torch.cat(weights(model)) - torch.cat(before)


def work(rank):
    store = dist.FileStore(str(Path("store").resolve()), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(minutes=5))
    errors = {}
    with hugging_face.counting_launches() as launches:
        for name, original in MODELS.items():
            expected = train(copy.deepcopy(original), TOKENS)
            for wrap in [ddp, fsdp1, fsdp2] + ([fsdp2_in_bf16] if name == "operators" else []):
                model = copy.deepcopy(original)
                moved = train(wrap(model, getattr(model, "backbone", model).layers), TOKENS.chunk(2)[rank])
                error = (moved - expected).abs().max() / expected.abs().max()
                errors[f"{name}, {wrap.__name__}"] = float(error.nan_to_num(1))
    dist.destroy_process_group()
    return {"errors": errors, "launches": launches}


def main():
    global MODELS, TOKENS
    torch.set_num_threads(1)
    kiln.dropins.install()
    MODELS = {name: hugging_face.make(name)[0] for name in ("Mamba", "Mamba2")} | {"operators": Operators()}
    TOKENS = torch.randint(3, 64, (4, 21))
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:  # A fork need not import again.
        print(json.dumps(list(pool.map(work, range(2)))))
