"""The geometry of the plot of each layer's distance from float64, on a logarithmic scale."""

import math
from dataclasses import dataclass

from npufuzz.parent.summary.audit import Audit, Layer, Mark

WIDTH, HEIGHT = 900, 240
_MOST_LABELS, _LONGEST_LABEL, _MOST_DECADES = 14, 30, 9


@dataclass(frozen=True)
class ErrorPlot:
    device: str
    cpu: str
    """The points of a line."""
    layers: list[tuple[float, float, Layer]]
    decades: list[tuple[float, str]]
    labels: list[tuple[float, str]]
    marks: list[tuple[float, Mark]]
    width: int = WIDTH
    height: int = HEIGHT


def error_plot(audit: Audit) -> ErrorPlot | None:
    if not (layers := audit.layers):
        return None
    values = [v for each in layers for v in each.distance[:2] if 0 < v < math.inf] or [1e-8]
    top = math.ceil(math.log10(max(values)))
    # The lowest line stands for 0.
    bottom = max(math.floor(math.log10(min(values))) - 1, top - _MOST_DECADES)

    def x(place: int) -> float:
        return round((place + 0.5) * WIDTH / len(layers), 1)

    def y(value: float) -> float:
        power = min(max(math.log10(value), bottom), top) if value > 0 else bottom
        return round(HEIGHT * (top - power) / (top - bottom), 1)

    def line(side: int) -> str:
        return " ".join(f"{x(n)},{y(each.distance[side])}" for n, each in enumerate(layers))

    def label(layer: Layer) -> str:
        path = layer.place.site.module or ""
        return path if len(path) <= _LONGEST_LABEL else f"…{path[1 - _LONGEST_LABEL :]}"

    labelled = range(len(layers) - 1, -1, -math.ceil(len(layers) / _MOST_LABELS))
    return ErrorPlot(
        device=line(0),
        cpu=line(1),
        layers=[(x(n), y(each.distance.device), each) for n, each in enumerate(layers)],
        decades=[(y(10.0**n), f"1e{n}" if n > bottom else "0") for n in range(bottom, top + 1)],
        labels=[(x(n), label(layers[n])) for n in labelled],
        marks=[(x(each.layer), each) for each in audit.marks if each.layer is not None],
    )
