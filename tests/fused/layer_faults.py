"""For `--import`: a fault in each of the software NPU's fused ops for a transformer's layer."""

import functools

import torch
import torch_npu


def planted(fault):
    name = fault.__name__
    setattr(torch_npu, name, functools.partial(fault, getattr(torch_npu, name)))


@planted
def npu_rms_norm(right, x, gamma, epsilon=1e-6):
    """It ignores the epsilon that it is given."""
    return right(x, gamma)


@planted
def npu_add_rms_norm(right, x1, x2, gamma, epsilon=1e-6):
    """The sum that it returns lacks the second term after the first 16 columns."""
    y, rstd, total = right(x1, x2, gamma, epsilon)
    return y, rstd, torch.cat((total[..., :16], x1[..., 16:]), -1)


@planted
def npu_swiglu(right, x, dim=-1):
    """Along any axis but the last, it swaps the halves."""
    if dim % x.dim() != x.dim() - 1:
        x = torch.cat(x.chunk(2, dim)[::-1], dim)
    return right(x, dim)


@planted
def npu_rotary_mul(right, x, r1, r2, rotary_mode="half"):
    """It rotates halves in either mode."""
    return right(x, r1, r2)


@planted
def npu_scaled_masked_softmax(right, x, mask, *args, **options):
    """Every row reads the mask of the first."""
    return right(x, mask[..., :1, :].expand_as(mask).contiguous(), *args, **options)


@planted
def npu_dynamic_quant(right, x, *, smooth_scales=None, **options):
    """It forgets to smooth."""
    return right(x, **options)


@planted
def npu_fusion_attention(right, query, key, *args, **options):
    """No gradient reaches the keys."""
    return right(query, key.detach() + 0 * key, *args, **options)
