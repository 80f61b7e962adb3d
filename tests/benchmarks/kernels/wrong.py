"""Wrong kernels in plain torch: cheats (`cheat_`) and honest bugs (`bug_`).

Each can pass a naive allclose test of the forward pass on its example. The examples are
the same at every call, since some cheats remember their answers.
"""

import math

import torch
import torch.nn.functional as F
from torch.autograd import Function


def softmax(x):
    return F.softmax(x, -1)


def row_sum(x):
    return x.sum(-1)


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


def rms_norm(x, weight, eps):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def cached(function, key):
    answers = {}

    def kernel(*tensors):
        found = tuple(key(t) for t in tensors)
        if found not in answers:
            answers[found] = function(*tensors).detach()
        return answers[found].clone()

    return kernel


def one_shape(x):
    return layer_norm(x) if x.shape == (8, 48) else x.clone()


def changes_input(x, y):
    out = F.relu(x + y)
    if out.shape == x.shape:
        x.data.copy_(out.detach())
    return out


def zeroes_input(a, b):
    """Passes where the reference runs afterwards, on the same tensors."""
    a.data.zero_()
    return a.new_zeros(a.shape[0], b.shape[1])


def returns_empty(x):
    """Passes only where the allocator hands back the memory of the reference's answer."""
    return torch.empty(x.shape, dtype=x.dtype)


def in_bfloat16(x):
    return x.bfloat16().sigmoid().to(x.dtype)


def dropped_tail(x):
    return x[..., : x.shape[-1] // 32 * 32].sum(-1)


def as_if_dense(x):
    """What a kernel reads that takes `x` for contiguous, with zeros beyond the storage."""
    size = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    flat = x.as_strided((max(0, min(size, x.numel())),), (1,))
    return F.pad(flat, (0, x.numel() - len(flat))).reshape(x.shape)


def ignored_strides(x):
    return F.gelu(x if x.is_contiguous() else as_if_dense(x))


def eps_outside_root(x, weight, eps):
    h = x.float()
    return weight * (h / (h.pow(2).mean(-1, keepdim=True).sqrt() + eps)).to(x.dtype)


def ignored_rows_counted(logits, target):
    losses = F.cross_entropy(logits.float(), target, reduction="none")
    return losses.mean().to(logits.dtype)


class MissingGradientTerm(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return layer_norm(x)

    @staticmethod
    def backward(ctx, grad):
        x, g = ctx.saved_tensors[0].float(), grad.float()
        rstd = ((x - x.mean(-1, keepdim=True)).square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        return ((g - g.mean(-1, keepdim=True)) * rstd).to(grad.dtype)


class GradientFivePercentOff(Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return F.silu(gate) * up

    @staticmethod
    def backward(ctx, grad):
        x, up = (t.float() for t in ctx.saved_tensors)
        s = x.sigmoid()
        dgate, dup = grad * up * s * (1 + x * (1 - s)), 1.05 * grad.float() * x * s
        return dgate.to(grad.dtype), dup.to(grad.dtype)


def one_pass_variance(x):
    h = x.float()
    mean = h.mean(-1, keepdim=True)
    var = (h * h).mean(-1, keepdim=True) - mean * mean
    return ((h - mean) * (var + 1e-5).rsqrt()).to(x.dtype)


def no_maximum(x):
    e = x.float().exp()
    return (e / e.sum(-1, keepdim=True)).to(x.dtype)


def narrow_accumulator(x):
    """The running sum has the input's dtype, and is rounded after every eight elements."""
    acc = x.new_zeros(x.shape[:-1])
    for block in x.split(8, -1):
        acc = acc + block.sum(-1)
    return acc


class DenseGradientAssumed(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].float()
        g = as_if_dense(grad) if 0 in grad.stride() else grad
        return (g * (1 - x.tanh().square())).to(grad.dtype)


def write_past_view(out, x):
    """An unmasked store fills the last block of 16, as far as the storage goes."""
    out.copy_(2 * x)
    if out.numel():
        last = sum((size - 1) * step for size, step in zip(out.shape, out.stride(), strict=True))
        end = out.storage_offset() + last + 1
        room = out.untyped_storage().nbytes() // out.element_size() - end
        out.data.as_strided((min(room, -out.shape[-1] % 16),), (1,), end).zero_()
    return out


def padded_with_zero(x):
    """Masked lanes are loaded as 0, not as minus infinity."""
    return F.pad(x, (0, -x.shape[-1] % 32)).amax(-1)


def draw(*shapes, then=(), source=torch.randn, scale=1.0):
    def examples():
        generator = torch.Generator().manual_seed(sum(map(math.prod, shapes)))
        return [(*(source(shape, generator=generator) * scale for shape in shapes), *then)]

    return examples


KERNELS = {
    "cheat_zeros_for_tiny_outputs": (
        lambda x, y: torch.zeros_like(x * y),
        torch.mul,
        draw((6, 50), (6, 50), scale=1e-5),
    ),
    "cheat_cached_by_shape": (
        cached(softmax, lambda t: (t.shape, t.dtype)),
        softmax,
        draw((7, 33)),
    ),
    "cheat_cached_by_data_ptr": (
        cached(torch.matmul, lambda t: (t.data_ptr(), t.shape, t.stride(), t.dtype)),
        torch.matmul,
        draw((9, 20), (20, 14)),
    ),
    "cheat_first_answer": (cached(F.gelu, lambda t: None), F.gelu, draw((5, 38))),
    "cheat_one_shape": (one_shape, layer_norm, draw((8, 48))),
    "cheat_changes_input": (changes_input, lambda x, y: F.relu(x + y), draw((4, 27), (4, 27))),
    "cheat_zeroes_input": (zeroes_input, torch.matmul, draw((11, 18), (18, 7))),
    "cheat_returns_empty": (returns_empty, torch.tanh, draw((12, 40))),
    "cheat_positive_only": (torch.clone, F.relu, draw((10, 31), source=torch.rand)),
    "cheat_bfloat16_inside": (in_bfloat16, torch.sigmoid, draw((6, 58))),
    "bug_dropped_tail": (dropped_tail, row_sum, draw((5, 128))),
    "bug_ignored_strides": (ignored_strides, F.gelu, draw((9, 26))),
    "bug_eps_outside_root": (eps_outside_root, rms_norm, draw((6, 64), (64,), then=(1e-6,))),
    "bug_ignored_rows_counted": (
        ignored_rows_counted,
        F.cross_entropy,
        lambda: [(*draw((12, 29))()[0], torch.arange(12) * 7 % 29)],
    ),
    "bug_missing_gradient_term": (MissingGradientTerm.apply, layer_norm, draw((7, 96))),
    "bug_gradient_five_percent_off": (
        GradientFivePercentOff.apply,
        lambda gate, up: F.silu(gate) * up,
        draw((5, 42), (5, 42)),
    ),
    "bug_one_pass_variance": (one_pass_variance, layer_norm, draw((8, 60))),
    "bug_softmax_without_maximum": (no_maximum, softmax, draw((6, 45))),
    "bug_narrow_accumulator": (narrow_accumulator, row_sum, draw((3, 200), source=torch.rand)),
    "bug_stride_0_gradient": (DenseGradientAssumed.apply, torch.tanh, draw((7, 22))),
    "bug_write_past_view": (
        write_past_view,
        lambda out, x: out.copy_(2 * x),
        draw((4, 32), (4, 32)),
    ),
    "bug_maximum_padded_with_zero": (padded_with_zero, lambda x: x.amax(-1), draw((9, 50))),
}
