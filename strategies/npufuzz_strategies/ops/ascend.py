"""torch_npu's fused ops, against plain torch. Only calls that its manual promises are drawn."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.ops.activations import tail_scale
from npufuzz_strategies.registry import Function, Strategy, VendorOp, family
from npufuzz_strategies.spec.draw import Call, Draw, call, tensor
from npufuzz_strategies.spec.policy import ROUNDED, Policy

op = family("ascend", dtypes=("float32", "float16", "bfloat16"))
_FLOAT16, _FLOAT32 = DTYPES["float16"], DTYPES["float32"]
# For the functions that wrap an op. In a reproducer, this name is the package itself.
torch_npu = SimpleNamespace(
    **{
        name: VendorOp("torch_npu", name)
        for name in ("npu_swiglu", "npu_gemma_rms_norm", "npu_fusion_attention")
    }
)


def fused(
    reference: Function, policy: Policy = ROUNDED, wrapper: Function | None = None, **options: Any
) -> Callable[[Strategy], Strategy]:
    """Register `npu_x`, given its reference `plain_x`."""
    name = reference.__name__.replace("plain_", "npu_")
    function = wrapper or VendorOp("torch_npu", name)
    return op(function, name=name, reference=reference, policy=policy, **options)


def widened(input: torch.Tensor) -> torch.Tensor:
    return input.to(torch.promote_types(input.dtype, torch.float32))


def promised(condition: bool) -> None:
    """Keeps a case that is being shrunk within what the op supports."""
    if not condition:
        raise ValueError("torch_npu does not promise this call")


def plain_rms_norm(input: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6) -> Any:
    promised(input.numel() > 0 and gamma.ndim > 0 and input.shape[-gamma.ndim :] == gamma.shape)
    x = widened(input)
    rstd = (x.square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * widened(gamma)).to(input.dtype), rstd.detach()


def plain_gemma_rms_norm(input: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6) -> Any:
    return plain_rms_norm(input, 1 + widened(gamma), epsilon)


def plain_add_rms_norm(
    input: torch.Tensor, other: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6
) -> Any:
    promised(input.shape == other.shape)
    total = widened(input) + widened(other)
    result, rstd = plain_rms_norm(total, gamma, epsilon)
    return result.to(input.dtype), rstd, total.to(input.dtype)


def gemma_rms_norm(input: torch.Tensor, gamma: torch.Tensor, **kwargs: Any) -> Any:
    return torch_npu.npu_gemma_rms_norm(input.contiguous(), gamma.contiguous(), **kwargs)


def _features(*tensors: torch.Tensor, **kwargs: Any) -> int:
    return tensors[-1].numel()


def _squares_overflow(*tensors: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    """Whether the sum of squares leaves float32 depends on when a kernel divides it."""
    *addends, gamma = tensors
    total = torch.stack(addends).nan_to_num(0, 0, 0).sum(0)
    return 2 * total.square().sum(tuple(range(-gamma.ndim, 0)), keepdim=True) > _FLOAT32.max


def _rounded_before_gamma(e: float, *tensors: torch.Tensor, **kwargs: Any) -> list[Any]:
    """The normalised value may be rounded first, which in float16 can make it subnormal."""
    limits = _FLOAT16 if e == _FLOAT16.eps else _FLOAT32
    step = limits.smallest_normal * (e if limits is _FLOAT16 else 1)
    return [step * (1 + tensors[-1].abs()), 0.0, 0.0]


def _rms_policy(*, composite: bool = False) -> Policy:
    return Policy(
        length=_features,
        composite=composite,
        term=_rounded_before_gamma,
        undefined=_squares_overflow,
    )


def _rows(draw: Draw, least_rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    features = draw.shape(min_rank=1, max_rank=draw.choice(1, 1, 3), least=1)
    return (*draw.shape(min_rank=least_rank - 1, max_rank=5, least=1), *features), features


@fused(plain_rms_norm, _rms_policy(), params="input gamma", common=True)
def npu_rms_norm(draw: Draw) -> Call:
    shape, features = _rows(draw, 2)
    gamma = tensor(*features, dtype=draw.choice(None, None, None, "float32"))
    return call(tensor(*shape), gamma, epsilon=draw.maybe(1e-5, 1e-3, 1.0))


@fused(
    plain_gemma_rms_norm,
    _rms_policy(composite=True),
    gemma_rms_norm,
    params="input gamma",
    backward=False,
)
def npu_gemma_rms_norm(draw: Draw) -> Call:
    shape, features = _rows(draw, 1)
    return call(tensor(*shape), tensor(*features), epsilon=draw.maybe(1e-5, 1e-3, 1.0))


@fused(plain_add_rms_norm, _rms_policy(composite=True), params="input other gamma", backward=False)
def npu_add_rms_norm(draw: Draw) -> Call:
    shape, features = _rows(draw, 1)
    epsilon = draw.maybe(1e-5, 1e-3, 1.0)
    return call(tensor(*shape), tensor(*shape), tensor(*features), epsilon=epsilon)


def plain_fast_gelu(input: torch.Tensor) -> torch.Tensor:
    x = widened(input)
    return (x * torch.sigmoid(1.702 * x)).to(input.dtype)


@fused(plain_fast_gelu, Policy(tail=tail_scale))
def npu_fast_gelu(draw: Draw) -> Call:
    return call(tensor(*draw.shape()))


def plain_swiglu(input: torch.Tensor, dim: int = -1) -> torch.Tensor:
    promised(input.numel() > 0 and input.size(dim) % 2 == 0)
    gate, value = widened(input).chunk(2, dim)
    return (F.silu(gate) * value).to(input.dtype)


def swiglu(input: torch.Tensor, **kwargs: Any) -> Any:
    return torch_npu.npu_swiglu(input.contiguous(), **kwargs)


def _gate_tail(input: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, value = input.chunk(2, dim)
    return tail_scale(gate) * value.abs().nan_to_num(0, 0).clamp_min(1)


@fused(plain_swiglu, Policy(tail=_gate_tail, composite=True), swiglu, common=True)
def npu_swiglu(draw: Draw) -> Call:
    shape = list(draw.shape(min_rank=1, least=1))
    dim = draw.maybe(draw.dim(tuple(shape)))
    shape[-1 if dim is None else dim] *= 2
    return call(tensor(*shape), dim=dim)


def plain_rotary_mul(
    input: torch.Tensor, r1: torch.Tensor, r2: torch.Tensor, rotary_mode: str = "half"
) -> torch.Tensor:
    promised(input.ndim == r1.ndim > 2 and r1.shape == r2.shape and input.numel() > 0)
    promised(input.size(-1) == r1.size(-1) and input.size(-1) % 2 == 0)
    x = widened(input)
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat((-second, first), -1)
    else:
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    return (x * widened(r1) + turned * widened(r2)).to(input.dtype)


@fused(plain_rotary_mul, Policy(composite=True), params="input r1 r2", common=True)
def npu_rotary_mul(draw: Draw) -> Call:
    # All that the legacy kernel takes, which older chips and private formats use.
    if legacy := draw.choice(False, False, True):
        layout, mode, pairs = draw.choice("BNS", "BSN", "SBN"), None, draw.factor(1, 64, 64, 64)
    else:
        layout, mode = draw.choice("BNS", "BSN", "SBN", "SN"), draw.maybe("interleave")
        pairs = draw.factor(1, 32, 64) if draw.flag() else draw.size(least=1, most=447)
    sizes = {"D": 2 * pairs, "S": draw.size(least=1)}
    sizes |= {"B": draw.size(least=1, most=15), "N": draw.size(least=1, most=65)}
    varying = "S" if mode or legacy else draw.choice("S", "SB", "SBN")
    angles = [sizes[axis] if axis in varying else 1 for axis in layout]
    cos, sin = (tensor(*angles, sizes["D"], within=(-1, 1)) for _ in range(2))
    return call(tensor(*(sizes[axis] for axis in f"{layout}D")), cos, sin, rotary_mode=mode)


def plain_scaled_masked_softmax(
    input: torch.Tensor, mask: torch.Tensor, scale: float = 1.0
) -> torch.Tensor:
    promised(
        input.ndim == 4 and input.numel() > 0 and input.size(2) % 32 == input.size(3) % 32 == 0
    )
    return (widened(input) * scale).masked_fill(mask, -10000).softmax(-1).to(input.dtype)


def _masking_shows(input: torch.Tensor, mask: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    """The manual does not say what a masked score becomes, only that it is very low."""
    scores = input * scale
    highest = scores.masked_fill(mask, -math.inf).amax(-1, keepdim=True)
    return ~(highest > -4000) | (mask & ~(scores < 4000)).any(-1, keepdim=True)


@fused(
    plain_scaled_masked_softmax,
    Policy(
        length=lambda input, *args, **kwargs: input.size(-1),
        tail=lambda *args, **kwargs: 1.0,
        composite=True,
        undefined=_masking_shows,
    ),
    params="input mask",
)
def npu_scaled_masked_softmax(draw: Draw) -> Call:
    columns, rows = draw.size(least=32, most=4097) // 32 * 32, draw.factor(32, 32, 32, 64)
    batch, heads = draw.factor(1, 2, 3), draw.factor(1, 2, 3)
    mask = tensor(draw.choice(batch, 1), draw.choice(heads, 1), rows, columns, dtype="bool")
    return call(tensor(batch, heads, rows, columns), mask, scale=draw.maybe(0.5, 0.125, 2.0, -0.75))


def in_steps(input: torch.Tensor, smooth_scales: torch.Tensor | None = None) -> Any:
    promised(input.ndim > 1 and input.numel() > 0)
    x = widened(input) if smooth_scales is None else widened(input) * widened(smooth_scales)
    scale = x.abs().amax(-1) / 127
    return x / scale.unsqueeze(-1), scale


def plain_dynamic_quant(input: torch.Tensor, smooth_scales: torch.Tensor | None = None) -> Any:
    steps, scale = in_steps(input, smooth_scales)
    return steps.round().to(torch.int8), scale


def _has_no_scale(input: torch.Tensor, **kwargs: Any) -> list[torch.Tensor]:
    """A row of zeros, or one whose scale or its reciprocal leaves float32."""
    scale = in_steps(input, **kwargs)[1]
    beyond = ~(scale < _FLOAT32.max / 256)
    return [(beyond | (scale < 4 * _FLOAT32.smallest_normal)).unsqueeze(-1), beyond]


@fused(
    plain_dynamic_quant,
    Policy(quantised=lambda *args, **kwargs: in_steps(*args, **kwargs)[0], undefined=_has_no_scale),
    dtypes=("float16", "bfloat16"),
    backward=False,
)
def npu_dynamic_quant(draw: Draw) -> Call:
    shape = draw.shape(min_rank=2, least=1)
    return call(tensor(*shape), smooth_scales=draw.maybe(tensor(shape[-1])))
