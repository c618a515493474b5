"""The example `generate`, against transformers."""

import copy
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from conftest import BUILD, ROOT
from huggingface_hub import snapshot_download
from references import assert_near

sys.path.append(str(ROOT / "benchmarks/cpu"))
import gguf_file

PROGRAM = BUILD / "examples/generate/generate"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="the example is not built; it needs LLVM and ICU")

TEXT = (
    "It's 2024;  I'LL pay €3.50\tfor naïve café—日本語 ١٢٣ ½ 🙂👍🏽\r\n\n  <|im_end|>aaaaaaa<|im_\x04 x\u00a0\u2003y  "
)
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def run(*words, **env):
    return subprocess.run([PROGRAM, *map(str, words)], capture_output=True, env=os.environ | env)


def generate(folder, model, prompt, *words, **env):
    """Gives the prompt's ids, the new ones, and their logits."""
    result = run(model, prompt, "--ids", "--logits", folder / "logits", *words, **env)
    assert result.returncode == 0, result.stderr
    read, made = ([int(id) for id in line.split()] for line in result.stdout.splitlines())
    logits = torch.frombuffer(bytearray((folder / "logits").read_bytes()), dtype=torch.float32)
    return read, made, logits.view(len(made), -1)


@torch.no_grad()
def assert_agrees(model, read, made, logits, tolerance=1e-4):
    expected = model(torch.tensor([read + made[:-1]]), logits_to_keep=len(made)).logits[0]
    assert_near(logits, expected, tolerance)
    assert made == expected.argmax(-1).tolist()


def test_smollm2_gives_the_tokens_and_logits_of_transformers(tmp_path):
    try:
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        folder = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    prompt = f"<|im_start|>user\n{TEXT}\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    read, made, logits = generate(tmp_path, folder, prompt, "-n", 12)
    assert read == tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(prompt).ids
    assert_agrees(transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32), read, made, logits)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A random model with the traits of Llama 3 that SmolLM2 lacks. Gives its folder, itself and its tokenizer."""
    folder, stages = tmp_path_factory.mktemp("tiny"), tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=True))
    words = stages.Split(tokenizers.Regex(LLAMA_3_WORDS), "isolated")
    tokenizer.pre_tokenizer = stages.Sequence([words, stages.ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=301, special_tokens=["<s>", "<|im_end|>"], initial_alphabet=stages.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))

    torch.manual_seed(0)
    rope = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    config = transformers.LlamaConfig(
        **{"vocab_size": 301, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2},
        **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 400},
        **{"initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 1},
        rope_parameters={"rope_type": "llama3", "rope_theta": 500.0, **rope},
    )
    model = transformers.LlamaForCausalLM(config).eval()
    for weight in model.parameters():
        if weight.dim() == 1:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    model.save_pretrained(folder, max_shard_size="300KB")
    gguf_file.write(folder / "model.gguf", model, folder / "tokenizer.json", "llama-bpe")
    return folder, model, tokenizer


def test_a_long_prompt_is_continued_until_the_context_is_full(tiny, tmp_path):
    folder, model, tokenizer = tiny
    prompt = TEXT + "z" * (391 - len(tokenizer.encode(TEXT + "z")))
    read, made, logits = generate(tmp_path, folder, prompt, "--ignore-stops")
    assert (read, len(made)) == (tokenizer.encode(prompt).ids, 11)
    assert_agrees(model, read, made, logits)


def test_the_text_is_that_of_the_tokens_up_to_a_stop(tiny, tmp_path):
    folder, tokenizer = shutil.copytree(tiny[0], tmp_path / "model"), copy.deepcopy(tiny[2])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    words = "--temperature", 2, "--top-k", 200, "--top-p", 0.95, "-n", 40, "--seed"
    made, other = (generate(tmp_path, folder, "", "--ignore-stops", *words, seed)[1] for seed in (1, 2))
    assert made != other
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [999, made[30]]}))
    expected = tokenizer.decode(made[: made.index(made[30])], skip_special_tokens=False)
    assert run(folder, "", *words, 1).stdout.decode(errors="replace") == expected + "\n"


@pytest.mark.parametrize("kind", [gguf_file.Q8_0, gguf_file.Q4_0])
def test_quantised_weights_give_what_they_stand_for(tiny, tmp_path, kind):
    def encode(matrix):
        """Also leaves in `matrix` the weights that the bytes stand for."""
        blocks = matrix.unflatten(1, (-1, 32))
        scales = (blocks.abs().amax(-1, keepdim=True) / (127 if kind == gguf_file.Q8_0 else 7)).half()
        codes = (blocks / scales).round().to(torch.int8)
        blocks.copy_(codes * scales.float())
        if kind == gguf_file.Q4_0:
            codes = (codes[..., :16] + 8) | (codes[..., 16:] + 8) << 4
        return kind, torch.cat([scales.view(torch.int8), codes], -1).flatten(1)

    model = copy.deepcopy(tiny[1])
    gguf_file.write(tmp_path / "model.gguf", model, tiny[0] / "tokenizer.json", "llama-bpe", encode)
    read, made, logits = generate(tmp_path, tmp_path / "model.gguf", TEXT, "-n", 6)
    assert read == tiny[2].encode(TEXT).ids
    assert_agrees(model, read, made, logits, 1e-3)  # One row of activations is rounded to 16-bit integers.


def test_a_bundle_serves_with_nothing_compiled(tiny, tmp_path):
    manifest, bundle = tmp_path / "used.txt", tmp_path / "used.kbundle"
    first = generate(tmp_path, tiny[0], "", "-n", 3, KILN_RECORD=str(manifest), KILN_ARCH="cpu")
    subprocess.run([BUILD / "kiln", "bundle", "--manifest", manifest, "-arch", "cpu", "-o", bundle], check=True)
    bare = {"KILN_STRICT": "1", "KILN_NO_CACHE": "1", "KILN_ARCH": "cpu"}
    assert generate(tmp_path, tiny[0], "", "-n", 3, "--bundle", bundle, **bare)[1] == first[1]
    assert_agrees(tiny[1], *generate(tmp_path, tiny[0], TEXT, "-n", 3, "--bundle", bundle, **bare))


def assert_refused(model, message, prompt="a"):
    result = run(model, prompt, "-n", 1)
    assert (result.returncode, result.stdout) == (1, b"")
    assert message in result.stderr.decode(errors="replace")


@pytest.mark.parametrize("pattern", ["config.json", "tokenizer.json", "*index.json", "*1-of*", "model.gguf"])
def test_a_file_that_is_cut_off_or_missing_is_named(tiny, tmp_path, pattern):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    path = next(folder.glob(pattern))
    model, whole = path if path.suffix == ".gguf" else folder, path.read_bytes()
    for size in (0, 3, 30, 200, len(whole) // 50, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:size])
        assert_refused(model, f"{path}: {'its JSON' if path.suffix == '.json' else 'it'} is cut off")
    path.unlink()
    assert_refused(model, "model.safetensors: " if "index" in pattern else f"{path}: ")


def u64(number):
    return struct.pack("<Q", number)


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        ("config.json", b'"llama"', b'"mamba"', '`model_type` = "mamba" is not supported'),
        ("config.json", b'"llama3"', b'"yarn"', '`rope_type` = "yarn" is not supported'),
        ("config.json", b'"hidden_size"', b'"size"', "it has no `hidden_size`"),
        ("config.json", b'attention_heads": 4', b'attention_heads": 0', "`num_attention_heads` must be a whole"),
        ("config.json", b'value_heads": 2', b'value_heads": 3', "no multiple of its key heads"),
        ("config.json", b": 96", b": 1000000000", "has shape [96, 64], and the config calls for [1000000000, 64]"),
        ("config.json", b'layers": 2', b'layers": 1000000000', "lacks the tensor `blk.2.attn_norm.weight`"),
        ("config.json", b'layers": 2', b'layers": 1', "`blk.1.attn_k.weight` is no part"),
        ("tokenizer.json", b'"ByteLevel"', b'"Metaspace"', '"Metaspace" is not supported'),
        ("tokenizer.json", b"(?i:", b"((((", "the tokenizer's pattern"),
        ("*1-of*", b'"F32"', b'"I32"', '`dtype` = "I32" is not supported'),
        ("*1-of*", b'"F32"', b'"F16"', "do not fit its shape"),
        ("model.gguf", b"GGUF", b"vers", "neither a GGUF file nor"),
        ("model.gguf", b"GGUF\3", b"GGUF\1", "version 1 is not supported"),
        ("model.gguf", u64(301) + u64(3), u64(1 << 62) + u64(3), "cut off or damaged"),
        ("model.gguf", u64(301) + b"\0" * 4, u64(301) + b"\3\0\0\0", "`token_embd.weight` has ggml's type 3"),
        ("model.gguf", u64(301) + b"\0" * 12, u64(301) + b"\0" * 4 + b"\xff" * 8, "cut off or damaged"),
    ],
)
def test_what_is_damaged_or_unsupported_is_refused(tiny, tmp_path, pattern, old, new, message):
    folder = shutil.copytree(tiny[0], tmp_path / "model")
    path = next(folder.glob(pattern))
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert_refused(path if path.suffix == ".gguf" else folder, message)


def test_a_prompt_must_fit(tiny):
    assert_refused(tiny[0], "the prompt has 401 tokens, and the model takes from 1 to 400", "z" * 400)
