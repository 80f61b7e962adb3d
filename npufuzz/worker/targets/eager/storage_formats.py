"""How a device puts tensors in storage formats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch

from npufuzz_strategies.model.case import Case

FormatCast: TypeAlias = Callable[[torch.Tensor, str], tuple[torch.Tensor, str | None]]
"""It gives the tensor in a storage format, and the format that it then reads back as."""


@dataclass(frozen=True)
class StorageFormats:
    cast: FormatCast | None = None
    prepare_for: Callable[[Case], None] = lambda _: None
    """Called before a case's first tensor reaches the device."""
    is_private: Callable[[torch.Tensor], bool] = lambda _: False
    """Of a tensor on the device. A kernel may choose a private format for its result unasked."""
