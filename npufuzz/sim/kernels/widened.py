"""Ops that compute half types in float32 and round once, at the end."""

from typing import Any

import torch
from torch import Tensor

from npufuzz.sim.calls import Call, Kernel, cpu_kernel
from npufuzz.sim.kernels.precision import HALVES, widen

_FAMILIES = """
    nansum prod cumprod var std var_mean std_mean norm linalg_vector_norm dist trace
    logsumexp _logcumsumexp addr
    _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data
    native_layer_norm native_layer_norm_backward native_group_norm_backward
    native_batch_norm native_batch_norm_backward _native_batch_norm_legit
    _batch_norm_with_update batch_norm_backward
    mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward
    huber_loss huber_loss_backward soft_margin_loss soft_margin_loss_backward
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
    avg_pool2d avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d _adaptive_avg_pool3d_backward
    embedding_dense_backward _embedding_bag _embedding_bag_forward_only
""".split()  # noqa: SIM905


def in_float32(call: Call) -> Any:
    halves = {tensor.dtype for tensor in call.tensors()} & HALVES
    if len(halves) != 1:
        return cpu_kernel(call)
    (half,) = halves

    def widened(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_floating_point():
            # A copy, so that running statistics are not updated twice.
            dtype = torch.float32 if value.dtype == half else value.dtype
            # Contiguous, since the CPU's batch norm misreads some strides of unit dimensions.
            return value.to(dtype, copy=True, memory_format=torch.contiguous_format)
        return torch.float32 if value is half else value

    wide_call = call.map(widened)
    result = cpu_kernel(call)
    wide_result = cpu_kernel(wide_call)
    # By position: a backward kernel may also return gradients that were not asked for.
    several = isinstance(result, tuple | list)
    pairs = zip(result, wide_result, strict=True) if several else [(result, wide_result)]
    for tensor, wide in pairs:
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and wide is not None:
            tensor.copy_(wide)
    return result


def _group_norm(call: Call) -> Any:
    """For channels-last input the CPU takes the variance in one pass, which a large mean ruins."""
    contiguous = call["input"].clone(memory_format=torch.contiguous_format)
    return in_float32(call.replace(input=contiguous))


def _bag_backward(call: Call) -> Any:
    """The CPU scales the gradient of embedding_bag by the wrong row's frequency."""
    if not call["scale_grad_by_freq"] or call.get("sparse"):
        return in_float32(call)
    weights = call["per_sample_weights"]
    wide = call.replace(
        grad=widen(call["grad"]),
        per_sample_weights=None if weights is None else widen(weights),
        scale_grad_by_freq=False,
    )
    counts = call["indices"].flatten().bincount(minlength=call["num_weights"]).clamp_min(1)
    return (in_float32(wide) / counts[:, None]).to(call["grad"].dtype)


def _histogram(call: Call) -> Any:
    """The CPU counts no integers, and in half precision its counts stop growing."""
    values = call["self"]
    if values.dtype in (torch.float32, torch.float64) or call.operator.written:
        return cpu_kernel(call)
    return cpu_kernel(call.replace(**{"self": values.double()})).to(values.dtype)


def _fused_sgd(call: Call) -> Any:
    """In half precision, the CPU leaves out the elements that fill whole vectors."""
    lists = {name: call[name] for name in call.operator.written}
    wide = {name: [widen(each) for each in tensors] for name, tensors in lists.items()}
    result = cpu_kernel(call.replace(**wide))
    for name, tensors in lists.items():
        for tensor, values in zip(tensors, wide[name], strict=True):
            tensor.copy_(values)
    return result


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(_FAMILIES, in_float32),
    "native_group_norm": _group_norm,
    "_fused_sgd": _fused_sgd,
    "histc": _histogram,
    **dict.fromkeys(["_embedding_bag_backward", "_embedding_bag_dense_backward"], _bag_backward),
}
