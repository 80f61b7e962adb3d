"""`torch.autocast("npu")`: matrix ops run in the half type, and sensitive ones in float32."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.library import Library, fallthrough_kernel

from npufuzz.sim import internals, planting
from npufuzz.sim.calls import Call, Kernel, Operator, aten_overload, cpu_kernel

_KEY = "AutocastPrivateUse1"
_IN_HALF = """
    mm bmm mv addmm addmv addr addbmm baddbmm matmul linear einsum scaled_dot_product_attention
    convolution conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input
""".split()  # noqa: SIM905
_IN_FLOAT32 = """
    exp log pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar rsqrt reciprocal softplus
    softmax.int log_softmax.int sum sum.dim_IntList cumsum logsumexp
    layer_norm group_norm nll_loss nll_loss2d mse_loss l1_loss smooth_l1_loss huber_loss kl_div
    binary_cross_entropy_with_logits
""".split()  # noqa: SIM905

_without_autocast = internals.without_autocast(_KEY)


def register(aten: Library, every_namespace: Library) -> None:
    every_namespace.fallback(fallthrough_kernel, _KEY)
    for names, dtype in ((_IN_HALF, None), (_IN_FLOAT32, torch.float32)):
        for name in names:
            aten.impl(name, functools.partial(_run, name, dtype), _KEY)


def _run(name: str, dtype: torch.dtype | None, /, *args: Any, **kwargs: Any) -> Any:
    operator, kernel = _prepared(name, dtype)
    with _without_autocast():
        return kernel(Call(operator, args, kwargs))


@functools.cache
def _prepared(name: str, dtype: torch.dtype | None) -> tuple[Operator, Kernel]:
    def cast_and_run(call: Call) -> Any:
        wanted = dtype or torch.get_autocast_dtype("npu")
        return cpu_kernel(call.map(lambda value: _cast(value, wanted)))

    operator = Operator(aten_overload(name))
    return operator, planting.with_faults(operator, cast_and_run, planting.AUTOCAST)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    if isinstance(value, Tensor) and value.is_floating_point() and not value.is_cpu:
        return value if value.dtype == torch.float64 else value.to(dtype)
    return value
