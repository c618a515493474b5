"""Trains Hugging Face's Mamba and Mamba-2 for three steps and generates, then prints the results. It knows no Kiln."""

import json

import torch
from transformers import Mamba2Config, Mamba2ForCausalLM, MambaConfig, MambaForCausalLM


def train_and_generate(model):
    tokens = torch.randint(3, 100, (2, 70))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02)
    losses = []
    for _ in range(3):
        loss = model(tokens, labels=tokens, use_cache=False).loss
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    generated = model.eval().generate(tokens[:, :9], max_new_tokens=6, do_sample=False)
    return {"losses": losses, "tokens": generated.tolist()}


torch.manual_seed(0)
# The layers of the smallest published models.
sizes = {"vocab_size": 100, "hidden_size": 768, "num_hidden_layers": 1, "tie_word_embeddings": False}
models = (
    MambaForCausalLM(MambaConfig(**sizes)),
    Mamba2ForCausalLM(Mamba2Config(**sizes, num_heads=24, n_groups=1, chunk_size=16)),
)
print(json.dumps([train_and_generate(model) for model in models]))
