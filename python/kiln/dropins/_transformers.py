"""Has the models of `transformers` call the drop-ins, which they would do only on a GPU and with the originals there.

Its modules are adapted as they are imported. Recent releases choose each function in `hub_kernels`. In earlier ones,
each model imports its own, and each mixer chooses between `cuda_kernels_forward` and plain PyTorch.
"""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from kiln.dropins._finder import FLA_FUNCTIONS, VERSIONS, AdaptingLoader, find_elsewhere

_HUB = "transformers.integrations.hub_kernels"
_MODEL = re.compile(r"transformers\.models\.\w+\.modeling_\w+")
# Not through `mamba_ssm`, whose `mamba_inner_fn` leaves Falcon-Mamba's norms out of its gradients.
_FUNCTIONS = "kiln.dropins._mixer_functions"
_sources = dict.fromkeys(VERSIONS, _FUNCTIONS)  # the module that has the functions of each package that Kiln serves


def _can_run(x: Any, activation: str | None) -> bool:
    is_on_device = x.device.type in ("cpu", "cuda")  # ROCm's tensors say "cuda" too.
    return is_on_device and x.dtype.itemsize <= 4 and activation in (None, "silu", "swish")


def _mixers_in(model: ModuleType) -> list[type]:
    return [
        value for value in vars(model).values() if isinstance(value, type) and "cuda_kernels_forward" in vars(value)
    ]


def _uses_mamba(model: ModuleType) -> bool:
    return "causal_conv1d_fn" in vars(model) or bool(_mixers_in(model))


def _adapt_hub(hub: Any) -> None:
    choose = getattr(hub, "use_kernel_func_from_hub_with_fallback", None)
    if choose is None:
        return

    def choose_kiln(func_name: str, package: str, *rest: Any, **options: Any) -> Any:
        as_usual = choose(func_name, package, *rest, **options)
        if package not in _sources or not (
            ours := getattr(importlib.import_module(_sources[package]), func_name, None)
        ):
            return as_usual
        taken = tuple(inspect.signature(ours).parameters)
        lacking = getattr(hub, "_PACKAGE_NOT_SUPPORTED_KWARGS", {}).get(package, ())

        def decorate(plain: Callable[..., Any]) -> Any:
            usual = as_usual(plain)

            @functools.wraps(plain)
            def call(*arguments: Any, **named: Any) -> Any:
                first = arguments[0] if arguments else next(iter(named.values()))
                is_served = all(named.get(name, default) == default for name, default in lacking)
                if is_served and _can_run(first, named.get("activation")):
                    return ours(*arguments, **{name: value for name, value in named.items() if name in taken})
                return usual(*arguments, **named)

            return hub.use_kernel_forward_from_hub(func_name)(call)

        return decorate

    hub.use_kernel_func_from_hub_with_fallback = choose_kiln


def _prefer_kernels(mixer: Any) -> None:
    import torch

    original = mixer.forward
    names = list(inspect.signature(original).parameters)[2:]
    taken = list(inspect.signature(mixer.cuda_kernels_forward).parameters)

    @functools.wraps(original)
    def forward(self: Any, hidden_states: Any, *arguments: Any, **named: Any) -> Any:
        given = {**dict(zip(names[: len(arguments)], arguments, strict=True)), **named}
        can_run = _can_run(hidden_states, getattr(self, "activation", None))
        # With a cache, `cuda_kernels_forward` branches on a tensor's value, so some models compile the other path.
        is_cached = given.get("cache_params") is not None or given.get("past_key_values") is not None
        if can_run and getattr(self, "use_fast_kernels", True) and not (is_cached and torch.compiler.is_compiling()):
            return self.cuda_kernels_forward(hidden_states, **{name: given[name] for name in taken if name in given})
        return original(self, hidden_states, *arguments, **named)

    mixer.forward = forward


def _torch_for_any_device(torch: ModuleType) -> ModuleType:
    """`torch`, with a `cuda.device` that does nothing for the CPU."""
    stand_in = ModuleType("torch")
    cuda = SimpleNamespace(device=lambda device: torch.cuda.device(device if device.type == "cuda" else -1))
    vars(stand_in).update(vars(torch), cuda=cuda)
    return stand_in


def _adapt_model(model: ModuleType) -> None:
    own = vars(model)
    if "use_kernel_func_from_hub_with_fallback" in own or not _uses_mamba(model):
        return
    functions = importlib.import_module(_FUNCTIONS)
    for name in functions.__all__:
        if getattr(own.get(name), "__module__", None) != model.__name__:  # A function of the model's own stays.
            own[name] = getattr(functions, name)
    if "fla" in _sources and (names := own.keys() & FLA_FUNCTIONS):
        own.update({name: getattr(importlib.import_module(_sources["fla"]), name) for name in names})
        own["is_fast_path_available"] = True
    if not (mixers := _mixers_in(model)):
        return
    own["is_fast_path_available"] = True
    # Some models would first look for the kernels on the Hub.
    own["_causal_conv1d_cache"] = functions.causal_conv1d_update, functions.causal_conv1d_fn
    if load := own.get("lazy_load_kernel"):
        own["lazy_load_kernel"] = lambda name: (
            functions if name in ("causal-conv1d", "mamba-ssm", "falcon_mamba-ssm") else load(name)
        )
    if model.__name__.endswith("falcon_h1"):  # It enters `torch.cuda.device` on the way to the scan.
        own["torch"] = _torch_for_any_device(own["torch"])
    for mixer in mixers:
        _prefer_kernels(mixer)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        adapt = _adapt_hub if name == _HUB else _adapt_model if _MODEL.fullmatch(name) else None
        if adapt is None or (spec := find_elsewhere(self, name, path)) is None:
            return None
        spec.loader = AdaptingLoader(spec.loader, adapt)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def imported_models() -> Iterator[str]:
    """Those that have chosen their functions without Kiln."""
    if _finder not in sys.meta_path:
        yield from (name for name, module in [*sys.modules.items()] if _MODEL.fullmatch(name) and _uses_mamba(module))


def install(serves_fla: bool) -> None:
    if serves_fla:
        _sources["fla"] = "kiln.dropins._fla_delta_rules"
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        if _HUB in sys.modules:
            _adapt_hub(sys.modules[_HUB])
