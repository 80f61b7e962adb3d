"""Faults for the software NPU that real models meet. Pass this file to --import."""

import warnings

import torch

from npufuzz.sim import run_kernel

library = torch.library.Library("aten", "IMPL")


def tanh_by_exp(x):
    """(exp(2x) - 1) / (exp(2x) + 1) is NaN once the exponential overflows float32."""
    result = run_kernel("tanh", x)
    return result.masked_fill_(x > 44.4, torch.nan) if x.is_floating_point() else result


def convolution_one_column_late(x, weight, bias, stride, padding, dilation, transposed, *rest):
    """A strided 1x1 convolution of an even width, as in a ResNet's shortcut, starts at column 1."""
    pointwise = weight.shape[2:] == (1, 1) and not transposed and not any(padding)
    if pointwise and stride[-1] == 2 and x.size(-1) % 2 == 0:
        x = x[..., 1:]
    return run_kernel("convolution", x, weight, bias, stride, padding, dilation, transposed, *rest)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    library.impl("tanh", tanh_by_exp, "PrivateUse1", allow_override=True)
    library.impl("convolution", convolution_one_column_late, "PrivateUse1", allow_override=True)
