"""Which modules the drop-ins serve, and `python -m kiln.dropins`."""

import os
import subprocess
import sys

import pytest

ORIGINALS = {
    "selective_scan_cuda.py": "",
    "causal_conv1d/__init__.py": "",
    "flashfftconv/__init__.py": "",
    "mamba_ssm/__init__.py": "",
    "mamba_ssm/ops/selective_scan_interface.py": "",
    "mamba_ssm/ops/triton/__init__.py": "",
    "mamba_ssm/ops/triton/layer_norm.py": "",
}
INTERFACE, NORM = "mamba_ssm.ops.selective_scan_interface", "mamba_ssm.ops.triton.layer_norm"
KERNELS = ["selective_scan_cuda", "causal_conv1d_cuda", "causal_conv1d", "flashfftconv", NORM]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("extras", "call", "served"),
    [
        (["triton", "monarch_cuda"], "install()", KERNELS),
        (["triton", "monarch_cuda"], "install(replace=False)", ["causal_conv1d_cuda"]),
        ([], "install(replace=False)", ["causal_conv1d_cuda", "flashfftconv", NORM]),
    ],
)
def test_an_original_that_works_stays_only_when_asked(python, tmp_path, extras, call, served):
    write(tmp_path, ORIGINALS | {f"{extra}.py": "" for extra in extras})
    script = f"""
import importlib.util, sys
import kiln.dropins
if "triton" not in {extras}:
    sys.modules["triton"] = None
assert importlib.util.find_spec("causal_conv1d_cuda") is None
kiln.dropins.{call}
kiln.dropins.{call}
names = {[*KERNELS, "mamba_ssm", INTERFACE]}
print(*(name for name in names if "dropins" in importlib.util.find_spec(name).origin.split("/")))
"""
    assert python(script).split() == served


def test_with_no_originals_their_functions_import_and_have_versions(python):
    script = f"""
import importlib.metadata, pytest, kiln.dropins
kiln.dropins.install()
from causal_conv1d.causal_conv1d_interface import causal_conv1d_ref, causal_conv1d_update_ref
from flashfftconv.sparse_conv import FrequencySparseFFTConv, PartialFFTConv
from {INTERFACE} import mamba_inner_fn, mamba_inner_ref, selective_scan_fn, selective_scan_ref
from {NORM} import layer_norm_ref, rms_norm_ref
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan, ssd_chunk_scan_combined_ref, ssd_selective_scan
with pytest.raises(ImportError, match="pip install"):
    from mamba_ssm import Mamba2
with pytest.raises(ImportError, match="pip install"):
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel
print(importlib.metadata.version("causal-conv1d"), importlib.metadata.version("mamba_ssm"))
"""
    assert python(script).split() == ["1.6.0", "2.3.2"]


@pytest.mark.parametrize("module", ["selective_scan_cuda", "transformers.models.mamba.modeling_mamba"])
def test_replacing_too_late_is_an_error(python, tmp_path, module):
    write(tmp_path, {"transformers/__init__.py": "", f"{module.replace('.', '/')}.py": "causal_conv1d_fn = None"})
    script = f"""
import {module}, kiln.dropins
try:
    kiln.dropins.install()
except ImportError as error:
    print(error)
"""
    assert f"`{module}` is imported already" in python(script)


SCRIPT = """
import importlib.util, multiprocessing, sys
import neighbour
assert importlib.util.find_spec("selective_scan_cuda")

def work():
    print("child", sys.customised)

if __name__ == "__main__":
    print(*sys.argv[1:], flush=True)
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    sys.exit(7)
"""


@pytest.mark.parametrize(("folder", "words"), [("", ["app/train.py"]), ("app", ["-m", "train"])])
def test_a_script_and_its_children_run_with_no_edit(tmp_path, folder, words):
    site = "import sys; sys.customised = 1"
    write(tmp_path, {"app/train.py": SCRIPT, "app/neighbour.py": "", "site/sitecustomize.py": site})
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "kiln.dropins", *words, "--help", "-m"]
    result = subprocess.run(
        command, cwd=tmp_path / folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (7, "--help -m\nchild 1\n"), result.stderr


@pytest.mark.parametrize(("words", "message"), [([], "usage"), (["-m"], "usage"), (["absent.py"], "absent.py")])
def test_wrong_usage_is_named(words, message):
    result = subprocess.run([sys.executable, "-m", "kiln.dropins", *words], capture_output=True, text=True)
    assert (result.returncode, message in result.stderr) == (2, True)
