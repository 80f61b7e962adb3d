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
from npufuzz.sim.fused_caches import (
    npu_gather_pa_kv_cache,
    npu_moe_token_unpermute,
    npu_scatter_pa_kv_cache,
)
from npufuzz.sim.fused_inference import (
    _npu_paged_attention,
    npu_fused_infer_attention_score,
    npu_fused_infer_attention_score_v2,
)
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

from . import _C, npu, utils

# A real torch_npu carries the version of the torch that it pairs with.
__version__ = torch.__version__.partition("+")[0] + "+simulated"
