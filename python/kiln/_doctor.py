"""What `kiln doctor` asks about the PyTorch beside it: whether its own kernels run on a card."""

import importlib.util
import re
import warnings
from typing import TypeAlias

Finding: TypeAlias = tuple[str, str, bool]  # a problem, its remedy, and whether it is serious


def _serves(code: str, arch: str) -> bool:
    """Whether code that PyTorch lists as `sm_80`, `compute_90` or `gfx90a:xnack-` runs on a card."""
    built, card = (re.fullmatch(r"(sm|compute)_(\d+)([af]?)", name) for name in (code, arch))
    if built is None or card is None:
        return code.partition(":")[0] == arch.partition(":")[0]
    theirs, ours = int(built[2]), int(card[2])
    if built[3] == "a":
        return theirs == ours
    return theirs <= ours and (theirs // 10 == ours // 10 or (built[1], built[3]) == ("compute", ""))


def _remedy(arch: str) -> str:
    card = re.match(r"sm_(\d+)", arch)
    if card is None:
        return f"install a ROCm build of PyTorch that has {arch.partition(':')[0]}"
    return 'pip install "torch==2.7.*"' if int(card[1]) < 75 else "install the newest CUDA build of PyTorch"


def check_torch(card: str, arch: str) -> Finding | None:
    if importlib.util.find_spec("torch") is None:
        return None
    try:
        import torch
    except Exception as error:
        return f"PyTorch cannot be imported: {error}", "", False
    name = f"PyTorch {torch.__version__}"
    vendor, release = ("CUDA", torch.version.cuda) if arch.startswith("sm_") else ("ROCm", torch.version.hip)
    if not release:
        return f"{name} is not built for {vendor}, so it cannot use {card}", _remedy(arch), False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own account of what follows
        # The public function gives nothing where PyTorch cannot open the driver.
        codes = torch.cuda.get_arch_list() or (torch._C._cuda_getArchFlags() or "").split()
        is_available = torch.cuda.is_available()
    if codes and not any(_serves(code, arch) for code in codes):
        return f"{name} has no code for {card}, which is {arch}; it has {' '.join(codes)}", _remedy(arch), True
    if not is_available:
        remedy = f"update the driver, or install a build of PyTorch for the {vendor} that the driver has"
        return f"{name}, built for {vendor} {release}, cannot use {card}", remedy, True
    return None
