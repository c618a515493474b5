"""Two processes that each train on half of a batch end with the weights that one gets from all of it."""

import json

import pytest
import torch
from references import TOLERANCES


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this PyTorch has no torch.distributed")
def test_operators_and_drop_ins_train_under_ddp_and_fsdp(python):
    reports = json.loads(
        python("import two_processes; two_processes.main()", HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo")
    )
    assert len(reports) == 2
    for report in reports:
        assert report["errors"].pop("operators, fsdp2_in_bf16") < TOLERANCES[torch.bfloat16]
        assert len(report["errors"]) == 9
        assert max(report["errors"].values()) < TOLERANCES[torch.float32], report["errors"]
        trained = ["embedding", "swiglu", "norm", "attention", "recurrence"]
        trained += ["causal_conv1d", "selective_scan", "chunked_scan"]  # through the drop-ins
        assert {f"{name}_backward" for name in trained} <= report["launches"].keys()
