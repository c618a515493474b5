"""Stands in for the compiled and Triton parts of `mamba_ssm`, `causal_conv1d`, `flashfftconv` and `fla`."""

import sys

from kiln.dropins import _finder, _transformers

__all__ = ["install"]

_modules = _finder.Finder()


def install(*, replace: bool = True) -> None:
    """Serves the originals' kernels from Kiln, and has the models of `transformers` use them on the CPU too.

    Without `replace`, an original stays unless it is missing, or lacks Triton or its extension. Call this before
    importing the originals, or a model that uses them.
    """
    if replace and (imported := [*_finder.imported_originals(), *_transformers.imported_models()]):
        raise ImportError(f"`{imported[0]}` is imported already, so it cannot be replaced; call `install` first")
    _modules.replaces |= replace
    if _modules not in sys.meta_path:
        sys.meta_path.insert(0, _modules)
    if _modules.replaces or not _modules.has_original_mamba():
        _transformers.install(_modules.serves_fla())
