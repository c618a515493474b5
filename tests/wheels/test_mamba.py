"""An installed wheel beside PyTorch and `transformers`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_mamba(*launcher):
    command = [sys.executable, *launcher, Path(__file__).with_name("mamba.py")]
    result = subprocess.run(command, env=os.environ | {"KILN_LOG": "info"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


def test_mamba_trains_and_generates_in_machine_code_as_it_does_in_plain_pytorch():
    ours, log = run_mamba("-m", "kiln.dropins")
    assert "interpret" not in log
    for layer in ("causal_conv1d", "selective_scan", "chunked_scan"):
        for kernel in (layer, f"{layer}_backward", f"{layer}_update"):
            assert f" {kernel} for " in log

    for result, expected in zip(ours, run_mamba()[0], strict=True):
        assert result["losses"] == pytest.approx(expected["losses"], rel=1e-4)
        assert result["losses"][-1] < result["losses"][0]
        assert result["tokens"] == expected["tokens"]
