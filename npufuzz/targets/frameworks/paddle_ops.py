"""The catalogue's ops as calls of Paddle."""

from npufuzz.targets.frameworks.calls import Entry
from npufuzz.targets.frameworks.paddle_common import P
from npufuzz.targets.frameworks.paddle_indexing import INDEXING
from npufuzz.targets.frameworks.paddle_layers import LAYERS
from npufuzz.targets.frameworks.paddle_linalg import LINALG
from npufuzz.targets.frameworks.paddle_losses import LOSSES
from npufuzz.targets.frameworks.paddle_pointwise import POINTWISE
from npufuzz.targets.frameworks.paddle_reductions import REDUCTIONS, SORTING
from npufuzz.targets.frameworks.paddle_shaping import SHAPING

__all__ = ["TABLE", "P"]

TABLE: dict[str, Entry] = (
    POINTWISE | REDUCTIONS | SORTING | SHAPING | INDEXING | LINALG | LAYERS | LOSSES
)
