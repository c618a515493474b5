"""What `kiln doctor` says of the PyTorch beside it, on fake drivers."""

import json

import pytest

DOCTOR = "import kiln._kiln; kiln._kiln.run_command(['kiln', 'doctor', '--json'])"
TORCH = """
from types import SimpleNamespace as Space
__version__, version = "2.0", Space(cuda={cuda!r}, hip={hip!r})
cuda = Space(get_arch_list={codes!r}.split, is_available=lambda: True)
"""


@pytest.fixture
def findings(python, fake_drivers):
    def about(card):
        report = json.loads(python(DOCTOR, LD_LIBRARY_PATH=fake_drivers, KILN_FAKE_GPUS=card))
        return [finding for finding in report["findings"] if "PyTorch" in finding["problem"]]

    return about


def test_the_real_pytorch_lacks_a_gtx_1080_ti(findings):
    [finding] = findings("sm_61")
    assert finding["remedy"] == 'pip install "torch==2.7.*"'


@pytest.mark.parametrize(
    ("card", "build", "codes", "problem"),
    [
        ("sm_61", "cuda", "sm_50 sm_60 sm_70", None),
        ("sm_61", "cuda", "sm_75 compute_120", "no code for"),
        ("sm_120", "cuda", "sm_80 sm_90 compute_90a", "no code for"),
        ("sm_120", "cuda", "sm_80 compute_90", None),
        ("gfx942", "hip", "gfx90a gfx942:xnack-", None),
        ("gfx1100", "hip", "gfx90a gfx942", "no code for"),
        ("gfx1100", "cuda", "sm_80", "not built for ROCm"),
    ],
)
def test_a_card_needs_code_that_it_can_run(findings, tmp_path, card, build, codes, problem):
    (tmp_path / "torch.py").write_text(TORCH.format(**{"cuda": None, "hip": None, build: "1.0"}, codes=codes))
    assert [problem in finding["problem"] for finding in findings(card)] == ([True] if problem else [])
