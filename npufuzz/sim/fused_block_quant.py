"""torch_npu's int8 block quantiser, by another formula than the catalogue's reference."""

import torch
from torch import Tensor

from npufuzz.sim.fused import _require, npu_dynamic_quant
from npufuzz.sim.fused_chips import needs_a2_or_later


@torch.no_grad()
def npu_dynamic_block_quant(
    x: Tensor,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: int = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    needs_a2_or_later("dynamic_block_quant")
    if min_scale or dst_type_max:
        raise NotImplementedError("the software NPU has neither min_scale nor dst_type_max")
    _require(x.dim() in (2, 3), "dynamic_block_quant needs two or three dimensions.")
    form = round_mode, dst_type, row_block_size, col_block_size
    _require(form == ("rint", 1, 1, 128), "Only int8 in blocks of 1 by 128 is implemented.")
    # The whole blocks at once, and then the last one at its own length.
    whole = x.size(-1) // col_block_size * col_block_size
    parts = [x[..., :whole].unflatten(-1, (-1, col_block_size))] if whole else []
    parts += [x[..., None, whole:]] if whole < x.size(-1) else []
    steps, scales = zip(*map(npu_dynamic_quant, parts), strict=True)
    return torch.cat([each.flatten(-2) for each in steps], -1), torch.cat(scales, -1)
