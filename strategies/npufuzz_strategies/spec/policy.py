"""What an op declares about how its results may differ between correct devices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

UPSTREAM = "upstream gradient"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Every callback takes the op's own arguments, with floats widened to float64.

    `tail`, `term`, `undefined` and `quantised` may return a list, with an entry for each output.
    Reproducers hold the source of `properties` and `canonical`.
    """

    exact: bool = False
    """The op only moves or selects values. Otherwise its result is rounded."""
    view: bool = False
    """The result must share an input's storage wherever the CPU's does."""
    length: Callable[..., int] | None = None
    """For an op that accumulates: how many terms meet in one output element."""
    sums: Literal["plain", "scaled"] | None = None
    """Each output element is a sum of products of the inputs. A plain one is exact on small
    integers. A scaled one has other factors too, as a mean has, and a Winograd convolution."""
    copies: bool = False
    """It only copies its inputs' elements, so it must keep the sign of a zero."""
    composite: bool = False
    """Several kernels make the result, and each may round to the dtype."""
    normwise: bool = False
    """An element's error is relative to the result's largest, as in an FFT or a factorisation."""
    logarithm: bool = False
    """The result is a logarithm, so near 0 its error is absolute."""
    approximates: bool = False
    """Fast approximations of the function are common, and minor."""
    tail: Callable[..., Any] | None = None
    """For an activation: the scale to which its tail is accurate, absolutely."""
    term: Callable[..., Any] | None = None
    """A tolerance of the op's own. It gets the dtype's epsilon before the arguments."""
    gradient_term: Callable[..., Any] | None = None
    """The same for the gradient of an input, for upstream gradients of magnitude 1. It gets the
    epsilon and that input's name before the arguments."""
    undefined: Callable[..., Any] | None = None
    """True where the first output is unspecified. If it is anywhere, the other outputs are too,
    and so are the elements of a gradient that the unspecified ones reach."""
    ambiguous_gradient: Callable[..., Any] | None = None
    """True if the gradient depends on a free choice, such as which of two equal values wins."""
    quantised: Callable[..., Any] | None = None
    """For an integer output: its value before rounding. Near a half, it may round either way."""
    properties: Callable[..., Any] | None = None
    """For results that are not unique: maps the outputs, given before the arguments, to ones that
    are, and that must match exactly."""
    canonical: Callable[..., Any] | None = None
    """The same for rounded results, such as the factors of an SVD. It gets only the outputs, on
    the host, and what it returns is judged in their place."""
    wide_total: bool = False
    """A float16 total must be kept in float32, though the CPU's own kernel lets it overflow."""
    derived: bool = False
    """Nothing is known of how it computes. Its bound comes from the steps of its reference."""
    overwrites: tuple[str, ...] = ()
    """The parameters whose tensors it may use as scratch space, and perhaps `UPSTREAM`."""
    optional_gradients: tuple[str, ...] = ()
    """The inputs for which giving no gradient is a refusal, and not a gradient of 0."""
    unit: Literal["matmul", "conv"] | None = None
    """The matrix unit that runs it. A target's profile gives that unit's float32 precision."""


EXACT = Policy(exact=True)
COPY = Policy(exact=True, copies=True)
VIEW = Policy(exact=True, copies=True, view=True)
ROUNDED = Policy()
