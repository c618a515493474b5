"""The models of `transformers`, in its current release and in 4.57, run on Kiln with nothing else installed."""

import json
import sys
from pathlib import Path

import pytest

OLD_RELEASE = Path(sys.prefix, "transformers-4.57")  # where `./dev python` puts it
# With the package `kernels`, which the current release requires, the old one's plain models would download theirs.
RELEASES = {"current": "", "4.57": f"sys.path.insert(0, {str(OLD_RELEASE)!r}); sys.modules['kernels'] = None"}

# Of one layer that is trained once, and then takes a prompt and two steps.
CONVOLUTION = {"causal_conv1d": 2, "causal_conv1d_backward": 1, "causal_conv1d_update": 2}
MAMBA_1 = CONVOLUTION | {"selective_scan": 2, "selective_scan_backward": 1, "selective_scan_update": 2}
MAMBA_2 = CONVOLUTION | {"chunked_scan": 2, "chunked_scan_backward": 1, "chunked_scan_update": 2}
DELTA_RULE = {"delta_rule": 4, "delta_rule_backward": 1}
MODELS = {
    "Mamba": (2, MAMBA_1 | {"causal_conv1d": 3}),  # The backward pass convolves again.
    "FalconMamba": (2, MAMBA_1 | {"causal_conv1d": None}),  # It does only in some releases.
    "Jamba": (1, MAMBA_1),
    "Zamba": (3, CONVOLUTION | {name: 2 * MAMBA_1[name] for name in MAMBA_1.keys() - CONVOLUTION}),  # two heads
    "Mamba2": (2, MAMBA_2),
    "Bamba": (1, MAMBA_2),
    "FalconH1": (2, MAMBA_2),
    "GraniteMoeHybrid": (1, MAMBA_2),
    "Zamba2": (3, MAMBA_2),
    "Lfm2": (1, CONVOLUTION),
    "Qwen3Next": (1, CONVOLUTION | DELTA_RULE),
    "KimiLinear": (1, CONVOLUTION | DELTA_RULE),
}


@pytest.mark.parametrize("release", RELEASES)
def test_models_launch_kilns_kernels_and_agree_with_plain_pytorch(python, release):
    assert OLD_RELEASE.is_dir()
    models = {name: model for name, model in MODELS.items() if (release, name) != ("4.57", "KimiLinear")}
    script = f"import sys\n{RELEASES[release]}\nimport hugging_face; hugging_face.main({list(models)})"
    report = json.loads(python(script, HF_HUB_OFFLINE="1"))
    for name, (layers, launches) in models.items():
        expected = {kernel: layers * count for kernel, count in launches.items() if count}
        assert {kernel: report[name]["launches"].get(kernel) for kernel in expected} == expected, name
        assert max(report[name]["errors"].values()) < 1e-4, name
    assert report["traced"] == {"causal_conv1d": 4, "chunked_scan": 4}  # two layers, compiled and exported
