"""An RMSNorm kernel with a bug that its example does not show: pytest test_rms_norm.py"""

import torch
import triton
import triton.language as tl

import npufuzz


@triton.jit
def rms_norm_rows(x, weight, out, row_stride, width, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    values = tl.load(x + row * row_stride + columns, inside, other=0).to(tl.float32)
    mean_square = tl.sum(values * values) / BLOCK  # The bug: it should divide by `width`.
    scaled = values * tl.rsqrt(mean_square + eps) * tl.load(weight + columns, inside)
    tl.store(out + row * width + columns, scaled, inside)


def rms_norm(x, weight, eps=1e-6):
    x, weight, (rows, width) = x.contiguous(), weight.contiguous(), x.shape
    out = torch.empty_like(x)
    if x.numel():
        block = triton.next_power_of_2(width)
        rms_norm_rows[(rows,)](x, weight, out, x.stride(0), width, eps, BLOCK=block)
    return out


def test_rms_norm():
    def reference(x, weight, eps=1e-6):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)

    npufuzz.check_kernel(rms_norm, reference, (torch.randn(4, 64), torch.randn(64)))
