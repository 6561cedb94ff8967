"""Where a torch module runs, and how precisely."""

from __future__ import annotations

import os
import re

from pytest_invariance.errors import InvarianceError, listed, quoted, unknown
from pytest_invariance.lazy import torch

_TF32_EPSILON = 2.0**-10


def chosen_device(name: str) -> str:
    """A device that this machine has. Under pytest-xdist, `auto` deals the GPUs out to the workers."""
    if name == "cpu":
        return name
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    kind = accelerator.type if accelerator else "cpu"
    numbered = [f"{kind}:{index}" for index in range(torch.accelerator.device_count())] if accelerator else []
    if name == "auto":
        worker = int(re.sub(r"\D", "", os.environ.get("PYTEST_XDIST_WORKER", "")) or 0)
        return numbered[worker % len(numbered)] if len(numbered) > 1 else kind
    present = list(dict.fromkeys(["cpu", kind, *numbered]))
    if name in present:
        return name
    if not re.fullmatch(r"(cuda|mps|xpu)(:\d+)?", name):
        raise InvarianceError(unknown("device", name, dict.fromkeys(["auto", *present, "cuda", "mps"])))
    raise InvarianceError(
        f"this machine has no device {quoted(name)}: torch sees {listed(present)}. "
        "Write `device: auto`, or run with --invariance-device=cpu."
    )


def float_types(module: torch.nn.Module) -> set[torch.dtype]:
    return {weight.dtype for weight in module.parameters() if weight.is_floating_point()}


def epsilon_on(device: str, module: torch.nn.Module) -> float:
    """The coarsest precision that the module computes in there."""
    epsilon = max((torch.finfo(dtype).eps for dtype in float_types(module)), default=0.0)
    if not device.startswith("cuda") or torch.cuda.get_device_capability(device) < (8, 0):
        return epsilon
    # By default cuDNN runs convolutions and recurrent layers in TF32, and matrix products are exact.
    uses_cudnn = any(weight.ndim > 2 or "weight_hh" in name for name, weight in module.named_parameters())
    in_tf32 = torch.backends.cuda.matmul.allow_tf32 or (uses_cudnn and torch.backends.cudnn.allow_tf32)
    return max(epsilon, _TF32_EPSILON) if in_tf32 else epsilon
