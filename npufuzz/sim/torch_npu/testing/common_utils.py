"""The stand-in for `torch_npu.testing.common_utils`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from npufuzz.sim.casts import npu_format_cast
from npufuzz.sim.formats import Format


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[Tensor, Tensor]:
    """The same uniform values on the CPU and the device; `item` is [NumPy dtype, format, shape]."""
    dtype, format, shape = item[:3]
    on_cpu = torch.from_numpy(np.random.uniform(minValue, maxValue, shape).astype(dtype))
    on_device = on_cpu.to(device or "npu:0")
    if format != Format.UNDEFINED:
        on_device = npu_format_cast(on_device, format)
    return on_cpu, on_device
