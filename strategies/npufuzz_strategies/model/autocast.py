"""What autocast does to an op's tensors, where CUDA's lists and torch_npu's agree."""

from npufuzz_strategies.model.case import Mode, Step

HALVES: dict[Mode, str] = {"autocast_float16": "float16", "autocast_bfloat16": "bfloat16"}
CAST_DTYPES = ("float32", "float16", "bfloat16")
"""Autocast leaves tensors of other dtypes alone."""
_IN_HALF = """
    linear matmul mm bmm mv addmm addmv addr addbmm baddbmm einsum scaled_dot_product_attention
    convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
""".split()  # noqa: SIM905
_IN_FLOAT32 = """
    exp log pow rsqrt reciprocal softplus softmax log_softmax logsumexp sum cumsum layer_norm
    group_norm nll_loss smooth_l1_loss kl_div binary_cross_entropy_with_logits
""".split()  # noqa: SIM905
AUTOCAST_OPS = frozenset((*_IN_HALF, *_IN_FLOAT32))


def autocast_dtype(step: Step) -> str | None:
    """The dtype in which the step runs, if it is under autocast."""
    if step.mode not in HALVES:
        return None
    return HALVES[step.mode] if step.op in _IN_HALF else "float32"
