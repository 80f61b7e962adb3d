"""torch_npu's int8 quantiser that gives each 128 elements of a row their own scale."""

from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.ascend import fused, in_steps, promised
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import Policy

_FLOAT32 = DTYPES["float32"]
_BLOCK = 128


def blocked_size(draw: Draw, block: int) -> int:
    """A size that often has several blocks, and a last one that is partly filled."""
    least = draw.choice(1, 1, block, block + 1, 2 * block + 1, draw.integer(1, 4 * block))
    return draw.size(least=least, role="hidden")


def in_blocks(x: torch.Tensor, block: int) -> torch.Tensor:
    """The last axis becomes two. A row of less than one block needs no zeros to fill it."""
    block = min(block, x.size(-1))
    return torch.unflatten(F.pad(x, (0, -x.size(-1) % block)), -1, (-1, block))


def over_elements(blocks: torch.Tensor, block: int, x: torch.Tensor) -> torch.Tensor:
    return blocks.repeat_interleave(min(block, x.size(-1)), -1)[..., : x.size(-1)]


def in_steps_of_blocks(x: torch.Tensor) -> Any:
    steps, scale = in_steps(in_blocks(x, 128))
    return steps.flatten(-2)[..., : x.size(-1)], scale


def plain_dynamic_block_quant(
    x: torch.Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: int = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
) -> Any:
    promised(x.ndim in (2, 3) and x.numel() > 0)
    promised(x.dtype in (torch.float16, torch.bfloat16, torch.float64))
    promised((round_mode, dst_type, row_block_size, col_block_size) == ("rint", 1, 1, 128))
    # The manual's formula for any other value contradicts the test of the op.
    promised(min_scale == 0)
    steps, scale = in_steps_of_blocks(x)
    return steps.round().to(torch.int8), scale


def _has_no_scale(x: torch.Tensor, **options: Any) -> list[torch.Tensor]:
    """A block of zeros, or one whose scale or its reciprocal leaves float32."""
    scale = in_steps_of_blocks(x)[1]
    beyond = ~(scale < _FLOAT32.max / 256)
    blocks = beyond | (scale < 4 * _FLOAT32.smallest_normal)
    return [over_elements(blocks, _BLOCK, x), beyond]


@fused(
    plain_dynamic_block_quant,
    Policy(quantised=lambda x, **options: in_steps_of_blocks(x)[0], undefined=_has_no_scale),
    params="x",
    dtypes=("float16", "bfloat16"),
    backward=False,
)
def npu_dynamic_block_quant(draw: Draw) -> Call:
    columns, rows = blocked_size(draw, _BLOCK), draw.shape(min_rank=1, max_rank=2, least=1)
    # Each has one documented value, which callers often spell out.
    spelt = {"dst_type": 1, "row_block_size": 1, "col_block_size": _BLOCK}
    return call(tensor(*rows, columns), **draw.choice({}, {}, spelt))
