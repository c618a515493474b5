"""Which file stands in for which module, and the import hook that serves it."""

import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

# The releases whose functions the drop-ins follow.
VERSIONS = {"mamba_ssm": "2.3.2", "causal_conv1d": "1.6.0"}


class _DropIn(NamedTuple):
    file: str
    original_needs: str | None = None  # a module without which the original cannot be imported
    is_replacement: bool = True  # false where an original that can be imported always stays


_TRITON_OPS = "mamba_ssm.ops.triton"
_FLA = "_fla_delta_rules"
_FLA_RULES = ("fla.ops.gated_delta_rule", "fla.ops.kda")
FLA_FUNCTIONS = ("chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule", "chunk_kda", "fused_recurrent_kda")
_DROP_INS = {
    "selective_scan_cuda": _DropIn("_selective_scan_cuda"),
    "causal_conv1d_cuda": _DropIn("_causal_conv1d_cuda"),
    "causal_conv1d": _DropIn("_causal_conv1d"),
    "causal_conv1d.causal_conv1d_interface": _DropIn("_causal_conv1d"),
    "causal_conv1d.cpp_functions": _DropIn("_causal_conv1d"),
    "causal_conv1d.causal_conv1d_varlen": _DropIn("_causal_conv1d", "triton"),
    "flashfftconv": _DropIn("_flashfftconv", "monarch_cuda"),
    "flashfftconv.conv": _DropIn("_flashfftconv", "monarch_cuda"),
    "flashfftconv.depthwise_1d": _DropIn("_flashfftconv", "monarch_cuda"),
    "flashfftconv.sparse_conv": _DropIn("_sparse_conv"),
    f"{_TRITON_OPS}.layer_norm": _DropIn("_layer_norm", "triton"),
    f"{_TRITON_OPS}.layernorm": _DropIn("_layer_norm", "triton"),
    f"{_TRITON_OPS}.layernorm_gated": _DropIn("_layernorm_gated", "triton"),
    f"{_TRITON_OPS}.selective_state_update": _DropIn("_selective_state_update", "triton"),
    f"{_TRITON_OPS}.ssd_combined": _DropIn("_ssd_combined", "triton"),
    f"{_TRITON_OPS}.mamba3.mamba3_siso_combined": _DropIn("_mamba3", "triton"),
    f"{_TRITON_OPS}.mamba3.mamba3_siso_step": _DropIn("_mamba3", "triton"),
    f"{_TRITON_OPS}.mamba3.mamba3_mimo_rotary_step": _DropIn("_mamba3", "triton"),
    "mamba_ssm.ops.tilelang.mamba3.mamba3_mimo": _DropIn("_mamba3", "tilelang"),
    "mamba_ssm.ops.cute.mamba3.mamba3_step_fn": _DropIn("_mamba3", "quack"),
    # Kiln has only a few functions of these packages, so it puts those into an original.
    **dict.fromkeys(("fla", "fla.ops", *_FLA_RULES), _DropIn(_FLA, "triton", is_replacement=False)),
    # These hold no kernel, and Mamba's forks add to them.
    "mamba_ssm": _DropIn("_mamba_ssm", is_replacement=False),
    "mamba_ssm.ops": _DropIn("_mamba_ssm", is_replacement=False),
    _TRITON_OPS: _DropIn("_mamba_ssm", is_replacement=False),
    **{
        f"mamba_ssm.ops.{folder}": _DropIn("_mamba_ssm", is_replacement=False)
        for folder in ("triton.mamba3", "tilelang", "tilelang.mamba3", "cute", "cute.mamba3")
    },
    "mamba_ssm.ops.selective_scan_interface": _DropIn("_selective_scan_interface", is_replacement=False),
    "transformers.kernels.falcon_mamba": _DropIn("_selective_scan_interface", "einops", is_replacement=False),
}


def needs_mamba(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(
        f"`{name}` needs the package mamba-ssm, of which Kiln has only the kernels. To install it with nothing to "
        "compile, run `pip install einops transformers wheel`, set MAMBA_FORCE_BUILD=TRUE and "
        "MAMBA_SKIP_CUDA_BUILD=TRUE, and run `pip install --no-deps --no-build-isolation mamba-ssm`",
        name=name,
    )


def _is_drop_in(file: str | None) -> bool:
    return file is not None and Path(file).parent == Path(__file__).parent


def imported_originals() -> Iterator[str]:
    for name, drop_in in _DROP_INS.items():
        file = getattr(sys.modules.get(name), "__file__", None)
        if drop_in.is_replacement and file is not None and not _is_drop_in(file):
            yield name


def find_elsewhere(skipped: object, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What the finders after `skipped` make of a module."""
    later = sys.meta_path[sys.meta_path.index(skipped) + 1 :]  # type: ignore[arg-type]
    return next(filter(None, (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))), None)


class AdaptingLoader:
    def __init__(self, loader: Any, adapt: Callable[[ModuleType], None]) -> None:
        self._loader, self._adapt = loader, adapt

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._adapt(module)


def _adapt_fla(original: ModuleType) -> None:
    ours = importlib.import_module(f"kiln.dropins.{_FLA}")
    vars(original).update({name: getattr(ours, name) for name in vars(original).keys() & FLA_FUNCTIONS})


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        text = f"Metadata-Version: 2.1\nName: {self._package}\nVersion: {VERSIONS[self._package]}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent.joinpath(path)


class Finder:
    replaces = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in ("mamba_ssm.models", "mamba_ssm.modules", "mamba_ssm.utils") and not self._exists("mamba_ssm"):
            raise needs_mamba(name)
        drop_in = _DROP_INS.get(name)
        if drop_in is None:
            return None
        is_asked_for = self.replaces and drop_in.is_replacement
        needs = drop_in.original_needs
        if not is_asked_for and self._exists(name, path) and (needs is None or self._exists(needs)):
            if self.replaces and name in _FLA_RULES and (spec := find_elsewhere(self, name, path)):
                spec.loader = AdaptingLoader(spec.loader, _adapt_fla)  # type: ignore[assignment]
                return spec
            return None
        is_package = any(other.startswith(f"{name}.") for other in _DROP_INS)
        file = Path(__file__).with_name(f"{drop_in.file}.py")
        return importlib.util.spec_from_file_location(name, file, submodule_search_locations=[] if is_package else None)

    def find_distributions(self, context: importlib.metadata.DistributionFinder.Context) -> list[_Distribution]:
        """Models take a package for missing unless `importlib.metadata` knows its version."""
        package = (context.name or "").lower().replace("-", "_")
        return [_Distribution(package)] if package in VERSIONS and not self._exists(package) else []

    def has_original_mamba(self) -> bool:
        """Whether any of Mamba's own kernels can be imported."""
        has_extension = self._exists("selective_scan_cuda") or self._exists("causal_conv1d_cuda")
        return has_extension or (self._exists("mamba_ssm") and self._exists("triton"))

    def serves_fla(self) -> bool:
        return self.replaces or not (self._exists("fla") and self._exists("triton"))

    def _exists(self, name: str, path: Sequence[str] | None = None) -> bool:
        if name in sys.modules:
            return sys.modules[name] is not None and not _is_drop_in(getattr(sys.modules[name], "__file__", None))
        try:
            spec = find_elsewhere(self, name, path)
        except ImportError:
            return False
        # A bare folder on the path is no package, but one inside a package is.
        return spec is not None and (spec.origin is not None or "." in name)
