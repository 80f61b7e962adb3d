"""Correct kernels in plain torch, which compute the way that fused kernels do.

Each is right for all that its reference accepts, or refuses with a ValueError.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Function

INF = math.inf


def need(condition, message):
    if not condition:
        raise ValueError(message)


def one_dtype(*tensors):
    need(len({t.dtype for t in tensors}) == 1, "the tensors must have one dtype")
    need(tensors[0].is_floating_point(), "the tensors must be floating point")


def wide(x):
    """`x` in the accumulator's dtype. It may be `x` itself, so it must not be written to."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def blocks(n, size):
    """Slices that cover `n` elements: of `size` each, or longer where there would be over 16."""
    size = max(size, -(-n // 16))
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def rows(x):
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def shift_for(top):
    """A running maximum that is safe to subtract while it is still minus infinity."""
    return top.masked_fill(top == -INF, 0)


def online_max_and_sum(x):
    top = x.new_full((*x.shape[:-1], 1), -INF)
    total = torch.zeros_like(top)
    for part in blocks(x.shape[-1], 32):
        new = torch.maximum(top, x[..., part].amax(-1, keepdim=True))
        shift = shift_for(new)
        total = total * (top - shift).exp() + (x[..., part] - shift).exp().sum(-1, keepdim=True)
        top = new
    return top, total


def pairwise_sum(x):
    one_dtype(x)
    acc = wide(x)
    while acc.shape[-1] > 1:
        acc = F.pad(acc, (0, acc.shape[-1] % 2))
        acc = acc[..., 0::2] + acc[..., 1::2]
    return acc.sum(-1).to(x.dtype)


def reversed_mse(x, y):
    one_dtype(x, y)
    need(x.shape == y.shape, "the shapes must be equal")
    squares = (wide(x) - wide(y)).square().flatten().flip(0)
    total = squares[:0].sum()
    for part in blocks(x.numel(), 64):
        total = total + squares[part].sum()
    return (total / x.numel()).to(x.dtype)


def split_k_matmul(a, b):
    one_dtype(a, b)
    need(a.shape[1] == b.shape[0], "the inner sizes must be equal")
    left, right = wide(a), wide(b)
    acc = left[:, :0] @ right[:0]
    for part in reversed(blocks(a.shape[1], 16)):
        acc = acc + left[:, part] @ right[part]
    return acc.to(a.dtype)


class OnlineSoftmax(Function):
    @staticmethod
    def forward(ctx, x):
        one_dtype(x)
        top, total = online_max_and_sum(wide(x))
        y = ((wide(x) - top).exp() * total.reciprocal()).to(x.dtype)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        y, g = wide(ctx.saved_tensors[0]), wide(grad)
        return (y * (g - (g * y).sum(-1, keepdim=True))).to(grad.dtype)


def block_scores(q, k, part, causal):
    scores = q @ k[..., part, :].mT * q.shape[-1] ** -0.5
    if causal:
        future = torch.arange(part.start, part.stop) > torch.arange(q.shape[-2])[:, None]
        scores = scores.masked_fill(future, -INF)
    return scores


class FlashAttention(Function):
    @staticmethod
    def forward(ctx, query, key, value, causal):
        one_dtype(query, key, value)
        need(query.shape[:-2] == key.shape[:-2], "batch and heads must be equal")
        need(key.shape[:-1] == value.shape[:-1], "there must be one value for each key")
        need(query.shape[-1] == key.shape[-1] > 0, "the head sizes must be equal and positive")
        need(key.shape[-2] > 0, "there must be a key")
        q, k, v = wide(query), wide(key), wide(value)
        top = q.new_full((*q.shape[:-1], 1), -INF)
        total = torch.zeros_like(top)
        acc = q.new_zeros((*q.shape[:-1], v.shape[-1]))
        for part in blocks(k.shape[-2], 8):
            scores = block_scores(q, k, part, causal)
            new = torch.maximum(top, scores.amax(-1, keepdim=True))
            p, rescale = (scores - shift_for(new)).exp(), (top - shift_for(new)).exp()
            total = total * rescale + p.sum(-1, keepdim=True)
            acc = acc * rescale + p @ v[..., part, :]
            top = new
        out = acc / total
        ctx.save_for_backward(query, key, value, out, top + total.log())
        ctx.causal = causal
        return out.to(query.dtype, copy=True)

    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, lse = map(wide, ctx.saved_tensors)
        g = wide(grad)
        delta = (g * out).sum(-1, keepdim=True)
        dq, dk, dv = (t.new_zeros(t.shape) for t in (q, k, v))
        for part in blocks(k.shape[-2], 8):
            p = (block_scores(q, k, part, ctx.causal) - lse).exp()
            ds = p * (g @ v[..., part, :].mT - delta) * q.shape[-1] ** -0.5
            dq += ds @ k[..., part, :]
            dk[..., part, :] = ds.mT @ q
            dv[..., part, :] = p.mT @ g
        return dq.to(grad.dtype), dk.to(grad.dtype), dv.to(grad.dtype), None


def flash_attention(q, k, v):
    return FlashAttention.apply(q, k, v, False)


def eager_attention(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return F.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v


def sdpa(q, k, v, causal):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def kept_targets(target, count, classes, ignore_index):
    need(target.dtype == torch.int64 and target.shape == (count,), "one int64 target for each row")
    need(classes > 0, "there must be a class")
    keep = target != ignore_index
    safe = target.masked_fill(~keep, 0)
    need(bool(((safe >= 0) & (safe < classes)).all()), "a target is out of range")
    return keep[:, None], safe[:, None]


class ChunkedCrossEntropy(Function):
    @staticmethod
    def forward(ctx, logits, target, ignore_index, smoothing):
        one_dtype(logits)
        need(0 <= smoothing <= 1, "the smoothing must be between 0 and 1")
        keep, safe = kept_targets(target, *logits.shape, ignore_index)
        x = wide(logits)
        top, total = online_max_and_sum(x)
        loss = total.log() - (x.gather(1, safe) - top)
        if smoothing:
            uniform = total.log() - (x - top).mean(1, keepdim=True)
            loss = (1 - smoothing) * loss + smoothing * uniform
        ctx.save_for_backward(logits, keep, safe, top, total)
        ctx.smoothing = smoothing
        return (loss.masked_fill(~keep, 0).sum() / keep.sum()).to(logits.dtype)

    @staticmethod
    def backward(ctx, grad):
        logits, keep, safe, top, total = ctx.saved_tensors
        dx = (wide(logits) - top).exp() / total - ctx.smoothing / logits.shape[1]
        dx.scatter_add_(1, safe, torch.full_like(top, ctx.smoothing - 1))
        dx = (dx * (wide(grad) / keep.sum())).masked_fill(~keep, 0)
        return dx.to(logits.dtype), None, None, None


def cross_entropy(logits, target, ignore_index, smoothing):
    return F.cross_entropy(logits, target, ignore_index=ignore_index, label_smoothing=smoothing)


class FusedLinearCrossEntropy(Function):
    """Computes the gradients in the forward pass, so that no whole logits are ever held."""

    @staticmethod
    def forward(ctx, hidden, weight, target):
        one_dtype(hidden, weight)
        keep, safe = kept_targets(target, hidden.shape[0], weight.shape[0], -100)
        h, w = wide(hidden), wide(weight)
        dh, dw, total = h.new_zeros(h.shape), w.new_zeros(w.shape), h.new_zeros(())
        for part in blocks(h.shape[0], 4):
            logp = wide(hidden[part] @ weight.T).log_softmax(1)
            picked = logp.gather(1, safe[part])
            total -= picked.masked_fill(~keep[part], 0).sum()
            d = logp.exp().scatter(1, safe[part], picked.expm1())
            d = (d / keep.sum()).masked_fill(~keep[part], 0)
            dh[part] = d @ w
            dw += d.T @ h[part]
        ctx.save_for_backward(dh, dw)
        ctx.dtype = hidden.dtype
        return (total / keep.sum()).float()

    @staticmethod
    def backward(ctx, grad):
        dh, dw = ctx.saved_tensors
        return (dh * grad).to(ctx.dtype), (dw * grad).to(ctx.dtype), None


def linear_cross_entropy(hidden, weight, target):
    return F.cross_entropy(F.linear(hidden, weight).float(), target)


def welford(x):
    """The mean and the biased variance of each row, merged from those of its blocks."""
    mean = m2 = x.new_zeros((*x.shape[:-1], 1))
    for part in blocks(x.shape[-1], 16):
        block = x[..., part]
        local = block.mean(-1, keepdim=True)
        delta, share = local - mean, block.shape[-1] / part.stop
        m2 = m2 + (block - local).square().sum(-1, keepdim=True)
        m2 = m2 + delta * (delta * (part.start * share))
        mean = mean + delta * share
    return mean, m2 / x.shape[-1]


def normalize_backward(g, xhat, rstd):
    return (g - g.mean(-1, keepdim=True) - xhat * (g * xhat).mean(-1, keepdim=True)) * rstd


class WelfordLayerNorm(Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        one_dtype(x, weight, bias)
        need(weight.shape == bias.shape == x.shape[-1:], "one weight and bias for each column")
        mean, var = welford(wide(x))
        rstd = (var + eps).rsqrt()
        ctx.save_for_backward(x, weight, mean, rstd)
        return ((wide(x) - mean) * rstd * wide(weight) + wide(bias)).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, weight, mean, rstd = map(wide, ctx.saved_tensors)
        g, xhat = wide(grad), (x - mean) * rstd
        grads = normalize_backward(g * weight, xhat, rstd), rows(g * xhat).sum(0), rows(g).sum(0)
        return *(t.to(grad.dtype) for t in grads), None


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


class RMSNorm(Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        one_dtype(x, weight)
        need(weight.shape == x.shape[-1:], "one weight for each column")
        rstd = 1 / (wide(x).square().sum(-1, keepdim=True) / x.shape[-1] + eps).sqrt()
        ctx.save_for_backward(x, weight, rstd)
        return (wide(x) * rstd).to(x.dtype) * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight, rstd = map(wide, ctx.saved_tensors)
        xhat, g = x * rstd, wide(grad) * weight
        dx = (g - xhat * (g * xhat).mean(-1, keepdim=True)) * rstd
        return dx.to(grad.dtype), rows(wide(grad) * xhat).sum(0).to(grad.dtype), None


def rms_norm(x, weight, eps):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def group_norm(x, groups, weight, bias):
    one_dtype(x, weight, bias)
    need(groups > 0 and x.shape[1] % groups == 0, "the groups must divide the channels")
    need(weight.shape == bias.shape == x.shape[1:2], "one weight and bias for each channel")
    need(x.numel() > 0, "the input must not be empty")
    grouped = wide(x).reshape(x.shape[0], groups, -1)
    centred = grouped - grouped.mean(-1, keepdim=True)
    xhat = centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    y = xhat.reshape(*x.shape[:2], -1) * wide(weight)[:, None] + wide(bias)[:, None]
    return y.reshape(x.shape).to(x.dtype)


class Rope(Function):
    @staticmethod
    def forward(ctx, x, cos, sin):
        one_dtype(x, cos, sin)
        need(cos.shape == sin.shape == x.shape[-2:], "one angle for each position and feature")
        need(x.shape[-1] % 2 == 0, "the head size must be even")
        ctx.save_for_backward(x, cos, sin)
        (x1, x2), (c1, c2), (s1, s2) = (wide(t).tensor_split(2, -1) for t in (x, cos, sin))
        return torch.cat([x1 * c1 - x2 * s1, x2 * c2 + x1 * s2], -1).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        x, cos, sin = map(wide, ctx.saved_tensors)
        g = wide(grad)
        dx = g * cos - rotate_half(g * sin)
        grads = dx, (g * x).sum_to_size(cos.shape), (g * rotate_half(x)).sum_to_size(sin.shape)
        return tuple(t.to(grad.dtype) for t in grads)


def rotate_half(x):
    half = x.shape[-1] // 2
    return torch.cat([-x[..., half:], x[..., :half]], -1)


def rope_examples():
    angles = (torch.arange(11.0)[:, None] * 100 ** -(torch.arange(8) / 8)).repeat(1, 2)
    return [(torch.randn(2, 3, 11, 16), angles.cos(), angles.sin())]


def gelu_gate(x):
    """(1 + tanh(u)) / 2 for GELU's u, by one exponential."""
    return 1 / (1 + torch.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)))


class GeGLU(Function):
    @staticmethod
    def forward(ctx, gate, up):
        one_dtype(gate, up)
        need(gate.shape == up.shape, "the shapes must be equal")
        ctx.save_for_backward(gate, up)
        return (wide(gate) * gelu_gate(wide(gate))).to(gate.dtype) * up

    @staticmethod
    def backward(ctx, grad):
        x, up = map(wide, ctx.saved_tensors)
        g, s = wide(grad), gelu_gate(x)
        slope = s + x * s * (1 - s) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x * x)
        return (g * up * slope).to(grad.dtype), (g * (x * s)).to(grad.dtype)


class Embedding(Function):
    @staticmethod
    def forward(ctx, ids, table):
        ctx.save_for_backward(ids)
        ctx.shape = table.shape
        return table.index_select(0, ids.flatten()).reshape(*ids.shape, table.shape[1]).clone()

    @staticmethod
    def backward(ctx, grad):
        g = rows(wide(grad)).flip(0)
        index = ctx.saved_tensors[0].flatten().flip(0).long()[:, None].expand_as(g)
        return None, g.new_zeros(ctx.shape).scatter_add_(0, index, g).to(grad.dtype)


def scan(x):
    n = x.shape[-1]
    count = -(-n // 32)
    local = F.pad(wide(x), (0, count * 32 - n)).unflatten(-1, (count, 32)).cumsum(-1)
    carry = F.pad(local[..., -1].cumsum(-1), (1, 0))[..., :-1, None]
    return (local + carry).flatten(-2)[..., :n].to(x.dtype, copy=True)


class BlockCumsum(Function):
    @staticmethod
    def forward(ctx, x):
        one_dtype(x)
        return scan(x)

    @staticmethod
    def backward(ctx, grad):
        return scan(grad.flip(-1)).flip(-1)


class LinearReLU(Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        one_dtype(x, weight, bias)
        need(bias.shape == weight.shape[:1], "one bias for each output")
        y = (split_k_matmul(wide(x), wide(weight).T) + wide(bias)).clamp_min(0).to(x.dtype)
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, weight, y = map(wide, ctx.saved_tensors)
        g = wide(grad).masked_fill(y <= 0, 0)
        return tuple(t.to(grad.dtype) for t in (g @ weight, g.T @ x, g.sum(0)))


class KLDivergence(Function):
    """Both arguments are logarithms of probabilities."""

    @staticmethod
    def forward(ctx, student, teacher):
        one_dtype(student, teacher)
        need(student.shape == teacher.shape, "the shapes must be equal")
        ctx.save_for_backward(student, teacher)
        terms = wide(teacher).exp() * (wide(teacher) - wide(student))
        return (pairwise_sum(terms).sum() / student.shape[0]).to(student.dtype)

    @staticmethod
    def backward(ctx, grad):
        student, teacher = map(wide, ctx.saved_tensors)
        p = teacher.exp() * (wide(grad) / student.shape[0])
        return (-p).to(grad.dtype), (p * (teacher - student + 1)).to(grad.dtype)


def kl_divergence(student, teacher):
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def block_quantize(x):
    need(x.shape[-1] > 0, "the rows must not be empty")
    h = x.float()
    peaks = [h.detach()[..., part].abs().amax(-1) for part in blocks(x.shape[-1], 32)]
    peak = torch.stack(peaks, -1).amax(-1, keepdim=True).clamp_min(1e-8)
    return (h * (127 / peak)).round().clamp(-127, 127).to(torch.int8), peak * (1 / 127)


def quantize(x):
    h = x.detach().float()
    scale = h.abs().amax(-1, keepdim=True).clamp_min(1e-8) / 127
    return (h / scale).round().clamp(-127, 127).to(torch.int8), scale


def route_by_argmax(logits, k):
    """Ties go to the first expert, as they do in the reference's stable sort."""
    need(0 < k <= min(logits.shape[-1], 32), "k must be from 1 to the experts, and at most 32")
    left = logits.detach().float()
    free = torch.ones_like(left, dtype=torch.bool)
    chosen = []
    for _ in range(k):
        top = left.masked_fill(~free, -INF).amax(-1, keepdim=True)
        best = (free & ((left == top) | left.isnan())).int().argmax(-1, keepdim=True)
        free = free.scatter(-1, best, False)
        chosen.append(best)
    experts = torch.cat(chosen, -1)
    return OnlineSoftmax.apply(logits.float().gather(-1, experts)).to(logits.dtype), experts


def route(logits, k):
    top, experts = logits.float().sort(dim=-1, descending=True, stable=True)
    return top[..., :k].softmax(-1).to(logits.dtype), experts[..., :k]


def im2col_conv(x, weight, bias, stride, padding):
    one_dtype(x, weight, bias)
    need(x.numel() > 0 and weight.numel() > 0, "the tensors must not be empty")
    need(stride > 0 and padding >= 0, "the stride or the padding is out of range")
    padded = F.pad(wide(x), (padding,) * 4)
    windows = padded.unfold(2, weight.shape[2], stride).unfold(3, weight.shape[3], stride)
    columns = windows.permute(0, 2, 3, 1, 4, 5).flatten(3)
    y = columns @ wide(weight).flatten(1).T + wide(bias)
    return y.permute(0, 3, 1, 2).contiguous().to(x.dtype)


class GatedMLP(nn.Module):
    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.gate = nn.Parameter(torch.randn(40, 24, generator=generator) / 5)
        self.up = nn.Parameter(torch.randn(40, 24, generator=generator) / 5)
        self.down = nn.Parameter(torch.randn(24, 40, generator=generator) / 6)

    def forward(self, x):
        return F.linear(F.silu(F.linear(x, self.gate)) * F.linear(x, self.up), self.down)


class FusedGatedMLP(GatedMLP):
    def forward(self, x):
        gate, up = wide(x @ torch.cat([self.gate, self.up]).T).tensor_split(2, -1)
        return (gate * gate.sigmoid() * up).to(x.dtype) @ self.down.T


def normal(*shapes, then=()):
    return lambda: [(*(torch.randn(shape) for shape in shapes), *then)]


def targets(count, classes):
    return torch.randint(classes, (count,)).index_fill(0, torch.tensor([2, 5]), -100)


KERNELS = {
    "pairwise_sum": (pairwise_sum, lambda x: x.sum(-1), normal((7, 150))),
    "reversed_mse": (reversed_mse, F.mse_loss, normal((9, 37), (9, 37))),
    "split_k_matmul": (split_k_matmul, torch.matmul, normal((13, 70), (70, 19))),
    "online_softmax": (OnlineSoftmax.apply, lambda x: F.softmax(x, -1), normal((6, 100))),
    "flash_attention": (
        flash_attention,
        eager_attention,
        normal((2, 3, 13, 16), (2, 3, 21, 16), (2, 3, 21, 16)),
    ),
    "causal_flash_attention": (
        FlashAttention.apply,
        sdpa,
        normal(*[(2, 3, 19, 8)] * 3, then=(True,)),
    ),
    "chunked_cross_entropy": (
        ChunkedCrossEntropy.apply,
        cross_entropy,
        lambda: [(torch.randn(12, 75), targets(12, 75), -100, 0.1)],
    ),
    "fused_linear_cross_entropy": (
        FusedLinearCrossEntropy.apply,
        linear_cross_entropy,
        lambda: [(torch.randn(14, 24), torch.randn(53, 24) / 5, targets(14, 53))],
    ),
    "welford_layer_norm": (
        WelfordLayerNorm.apply,
        layer_norm,
        normal((3, 5, 56), (56,), (56,), then=(1e-5,)),
    ),
    "rms_norm": (RMSNorm.apply, rms_norm, normal((2, 7, 48), (48,), then=(1e-6,))),
    "group_norm": (
        group_norm,
        F.group_norm,
        lambda: [(torch.randn(2, 12, 5, 7), 3, torch.randn(12), torch.randn(12))],
    ),
    "rope": (Rope.apply, lambda x, cos, sin: x * cos + rotate_half(x) * sin, rope_examples),
    "geglu": (
        GeGLU.apply,
        lambda gate, up: F.gelu(gate, approximate="tanh") * up,
        normal((5, 44), (5, 44)),
    ),
    "embedding": (
        Embedding.apply,
        F.embedding,
        lambda: [(torch.randint(17, (3, 11)), torch.randn(17, 20))],
    ),
    "block_cumsum": (BlockCumsum.apply, lambda x: x.cumsum(-1), normal((4, 90))),
    "linear_relu": (
        LinearReLU.apply,
        lambda x, weight, bias: F.relu(F.linear(x, weight, bias)),
        normal((10, 36), (22, 36), (22,)),
    ),
    "kl_divergence": (
        KLDivergence.apply,
        kl_divergence,
        lambda: [(torch.randn(6, 41).log_softmax(-1), torch.randn(6, 41).log_softmax(-1))],
    ),
    "int8_quantize": (block_quantize, quantize, normal((5, 80))),
    "top_k_routing": (route_by_argmax, route, normal((15, 8), then=(2,))),
    "im2col_conv": (im2col_conv, F.conv2d, normal((2, 4, 11, 9), (6, 4, 3, 3), (6,), then=(2, 1))),
    "gated_mlp_module": (FusedGatedMLP(), GatedMLP(), normal((3, 7, 24))),
}
