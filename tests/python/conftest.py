import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KILN_BUILD", ROOT / "build"))

_cache = tempfile.TemporaryDirectory(prefix="kiln-test-")
os.environ["KILN_CACHE_DIR"] = _cache.name


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process and an empty folder, and gives what it printed."""

    def run(script, **env):
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        merged = {**os.environ, "PYTHONPATH": path, **env}
        result = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=merged, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture
def fake_drivers():
    return str(BUILD / "tests/runtime/fake")


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
