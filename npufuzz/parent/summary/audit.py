"""What an audit has learnt of a script, besides its findings."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from npufuzz.common.model.audit import Distance, NonFinite, Site
from npufuzz.common.protocol.audit_stream import Model


class Place(NamedTuple):
    kernel: str
    site: Site
    step: int


@dataclass(frozen=True)
class Origin:
    """Where a script first met a finding."""

    order: int
    place: Place
    modules: tuple[str, ...] = ()
    """All those in which it was met."""


class Layer(NamedTuple):
    """The last result of a run of calls in one module."""

    place: Place
    distance: Distance


class Mark(NamedTuple):
    kind: NonFinite
    place: Place
    layer: int | None
    """Its place among the layers, if it arose in the pass that they show."""


@dataclass
class Audit:
    script: str
    status: int | None = None
    steps: int = 0
    calls: int = 0
    """On the device, in the chosen steps and modules."""
    checks: int = 0
    never_sampled: int = 0
    """The calls with a signature for which there was never time."""
    unchecked: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Calls, by kernel and reason."""
    models: list[Model] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    """The first of each kind."""
    last_op: Place | None = None
    """If the script did not end by itself, or ended in an error."""
