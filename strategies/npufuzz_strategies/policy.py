"""What an op declares about how its results may differ between correct devices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Every callback takes the op's own arguments, with floats widened to float64."""

    exact: bool = False
    """The op only moves or selects values. Otherwise its result is rounded."""
    length: Callable[..., int] | None = None
    """For an op that accumulates: how many terms meet in one output element."""
    composite: bool = False
    """Several kernels make the result, and each may round to the dtype."""
    logarithm: bool = False
    """The result is a logarithm, so near 0 its error is absolute."""
    approximates: bool = False
    """Fast approximations of the function are common, and minor."""
    tail: Callable[..., Any] | None = None
    """For an activation: the scale to which its tail is accurate, absolutely."""
    term: Callable[..., Any] | None = None
    """A tolerance of the op's own. It gets the dtype's epsilon before the arguments."""
    undefined: Callable[..., Any] | None = None
    """True where the first output is unspecified. If anywhere, so are the other results."""
    properties: Callable[..., Any] | None = None
    """For results that are not unique: maps the outputs, given before the arguments, to ones that
    are. Reproducers hold its source, so it may use nothing but `torch`."""
    unit: Literal["matmul", "conv"] | None = None
    """The matrix unit that runs it, whose float32 precision a target's profile gives."""


EXACT = Policy(exact=True)
ROUNDED = Policy()
