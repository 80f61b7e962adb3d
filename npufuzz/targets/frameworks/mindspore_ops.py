"""The catalogue's ops as calls of MindSpore. Each API is one that is documented for the CPU."""

from npufuzz.targets.frameworks.calls import Entry
from npufuzz.targets.frameworks.mindspore_calls import MS
from npufuzz.targets.frameworks.mindspore_layers import LAYERS
from npufuzz.targets.frameworks.mindspore_pointwise import POINTWISE
from npufuzz.targets.frameworks.mindspore_reductions import REDUCTIONS
from npufuzz.targets.frameworks.mindspore_shaping import SHAPING

__all__ = ["MS", "TABLE"]

TABLE: dict[str, Entry] = {**POINTWISE, **REDUCTIONS, **SHAPING, **LAYERS}
