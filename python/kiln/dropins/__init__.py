"""Stands in for the compiled and Triton parts of `mamba_ssm`, `causal_conv1d` and `flashfftconv`."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

__all__ = ["install"]


class _DropIn(NamedTuple):
    file: str
    original_needs: str | None = None  # a module without which the original cannot be imported
    is_replacement: bool = True  # false where an original that works is always as good


_TRITON_OPS = "mamba_ssm.ops.triton"
_DROP_INS = {
    "selective_scan_cuda": _DropIn("_selective_scan_cuda"),
    "causal_conv1d_cuda": _DropIn("_causal_conv1d_cuda"),
    "causal_conv1d": _DropIn("_causal_conv1d", is_replacement=False),
    "causal_conv1d.causal_conv1d_interface": _DropIn("_causal_conv1d", is_replacement=False),
    "causal_conv1d.cpp_functions": _DropIn("_causal_conv1d", is_replacement=False),
    "causal_conv1d.causal_conv1d_varlen": _DropIn("_causal_conv1d", "triton"),
    "flashfftconv": _DropIn("_flashfftconv", "monarch_cuda"),
    "flashfftconv.conv": _DropIn("_flashfftconv", "monarch_cuda"),
    "flashfftconv.depthwise_1d": _DropIn("_flashfftconv", "monarch_cuda"),
    f"{_TRITON_OPS}.layer_norm": _DropIn("_layer_norm", "triton"),
    f"{_TRITON_OPS}.layernorm": _DropIn("_layer_norm", "triton"),
    f"{_TRITON_OPS}.layernorm_gated": _DropIn("_layernorm_gated", "triton"),
    f"{_TRITON_OPS}.selective_state_update": _DropIn("_selective_state_update", "triton"),
    f"{_TRITON_OPS}.ssd_combined": _DropIn("_ssd_combined", "triton"),
    f"{_TRITON_OPS}.mamba3.mamba3_siso_combined": _DropIn("_mamba3", "triton", is_replacement=False),
    f"{_TRITON_OPS}.mamba3.mamba3_mimo_rotary_step": _DropIn("_mamba3", "triton", is_replacement=False),
}


class _Finder(importlib.abc.MetaPathFinder):
    replaces = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        drop_in = _DROP_INS.get(name)
        if drop_in is None:
            return None
        is_asked_for = self.replaces and drop_in.is_replacement
        needs = drop_in.original_needs
        if not is_asked_for and self._exists(name, path) and (needs is None or self._exists(needs, None)):
            return None
        is_package = any(other.startswith(f"{name}.") for other in _DROP_INS)
        file = Path(__file__).with_name(f"{drop_in.file}.py")
        return importlib.util.spec_from_file_location(name, file, submodule_search_locations=[] if is_package else None)

    def _exists(self, name: str, path: Sequence[str] | None) -> bool:
        if name in sys.modules:
            return sys.modules[name] is not None
        for finder in sys.meta_path:
            try:
                spec = None if finder is self else finder.find_spec(name, path)
            except ImportError:
                return False
            if spec is not None:
                return spec.origin is not None  # A bare folder of that name is no package.
        return False


_finder = _Finder()


def install(*, replace: bool = False) -> None:
    """Serves each original that is missing, or that lacks Triton or its extension. With `replace`, serves them all.

    Call it before importing them.
    """
    if replace:
        for name, drop_in in _DROP_INS.items():
            file = getattr(sys.modules.get(name), "__file__", None)
            is_original = file is not None and Path(file).parent != Path(__file__).parent
            if is_original and drop_in.is_replacement:
                raise ImportError(f"`{name}` is imported already, so it cannot be replaced; call `install` first")
    _finder.replaces |= replace
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
