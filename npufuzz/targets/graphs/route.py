"""One way from a torch module to something that runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch

from npufuzz.targets.profile import Profile
from npufuzz.targets.refusals import Refusals
from npufuzz_strategies.dtype_table import COMPLEX, FLOAT8

Runnable: TypeAlias = Callable[..., Sequence[torch.Tensor]]
NOT_EXCHANGED = ("bfloat16", *FLOAT8, *COMPLEX)
"""Runtimes are fed through NumPy, and take no complex numbers."""


class Convert(Protocol):
    """Reproducers hold its source, so it imports for itself and uses only `torch` and `Any`.

    `dynamic` has the axes of each example whose size may differ later.
    """

    def __call__(self, model: Any, examples: Any, dynamic: Any, settings: Any) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Route:
    convert: Convert
    screen: Convert | None = None
    """The cheap start of `convert`, in which most refusals come."""
    settings: Mapping[str, str]
    refusals: Refusals
    leaves_torch: bool = True
    """Its graphs see values alone: no strides, no writes to inputs and no gradients."""
    batches: bool = True
    graphs_kept: int = 64
    integer_bits: int = 64
    """The width in which it is documented to compute int64."""


class Opened(NamedTuple):
    route: Route
    device: str
    versions: Mapping[str, str]
    profile: Profile


def as_arrays(tensors: Any) -> Any:
    return [tensor.detach().resolve_conj().contiguous().numpy() for tensor in tensors]
