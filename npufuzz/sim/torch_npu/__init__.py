"""A stand-in for the torch_npu package. `npufuzz.sim.install` imports it under that name."""
# ruff: noqa: F401  (these imports are the package's API)

import torch

from npufuzz.sim.casts import get_npu_format, npu_format_cast, npu_format_cast_
from npufuzz.sim.formats import Format
from npufuzz.sim.fused import (
    npu_add_rms_norm,
    npu_dynamic_quant,
    npu_fast_gelu,
    npu_fusion_attention,
    npu_gemma_rms_norm,
    npu_rms_norm,
    npu_rotary_mul,
    npu_scaled_masked_softmax,
    npu_swiglu,
)
from npufuzz.sim.fused_block_quant import npu_dynamic_block_quant
from npufuzz.sim.fused_matmuls import (
    npu_grouped_matmul,
    npu_quant_matmul,
    npu_transpose_batchmatmul,
)
from npufuzz.sim.fused_mx_quant import (
    npu_dynamic_mx_quant,
    npu_dynamic_mx_quant_with_dual_axis,
    npu_grouped_dynamic_mx_quant,
)

from . import npu, utils

# A real torch_npu carries the version of the torch that it pairs with.
__version__ = torch.__version__.partition("+")[0] + "+simulated"
