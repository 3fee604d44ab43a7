"""Choosing between a kernel's compiled version and its plain one."""

import functools

import torch


def runs_compiled(x: torch.Tensor) -> bool:
    """Whether compiled code may read `x`: a real CPU tensor, while PyTorch neither traces nor autocasts."""
    return (
        x.is_cpu
        and not torch.compiler.is_compiling()  # also true under torch.export
        and not torch.jit.is_tracing()
        and not torch.is_autocast_enabled("cpu")
    )


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(cpu_capabilities().get("avx512_bf16"))


def cpu_capabilities() -> dict[str, object]:
    """What PyTorch knows of the processor; nothing in versions that do not tell."""
    return dict(getattr(torch.cpu, "get_capabilities", dict)())
