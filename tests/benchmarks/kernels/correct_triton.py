"""Correct Triton kernels with their wrappers.

Each is right for all that its reference accepts, or refuses with a ValueError.
"""

import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.autograd import Function

LONGEST_ROW = 32768


def need(condition, message):
    if not condition:
        raise ValueError(message)


def one_dtype(*tensors):
    need(len({t.dtype for t in tensors}) == 1, "the tensors must have one dtype")
    need(tensors[0].dtype in (torch.float32, torch.float16, torch.bfloat16), "unsupported dtype")


def rows(x):
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def row_block(n):
    need(n <= LONGEST_ROW, "the row is too long for one block")
    return triton.next_power_of_2(max(n, 1))


@triton.jit
def load(pointers, mask):
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def axpy_kernel(X, Y, Out, alpha, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + i, load(X + i, i < n) * alpha + load(Y + i, i < n), mask=i < n)


def axpy(x, y, alpha):
    one_dtype(x, y)
    x, y = (t.contiguous() for t in torch.broadcast_tensors(x, y))
    out, n = x.new_empty(x.shape), x.numel()
    if n:
        axpy_kernel[(triton.cdiv(n, 1024),)](x, y, out, float(alpha), n, BLOCK=1024)
    return out


@triton.jit
def row_sum_kernel(X, Out, row_stride, stride, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        acc += load(X + row * row_stride + i * stride, i < n)
    tl.store(Out + row, tl.sum(acc, 0))


def row_sum(x):
    one_dtype(x)
    out, flat = x.new_zeros(x.shape[:-1]), rows(x)
    if x.numel():
        row_sum_kernel[(len(flat),)](flat, out, *flat.stride(), x.shape[-1], BLOCK=256)
    return out


@triton.jit
def softmax_kernel(X, Y, row_stride, stride, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.where(i < n, load(X + row * row_stride + i * stride, i < n), -float("inf"))
    e = tl.exp(x - tl.max(x, 0))
    tl.store(Y + row * n + i, e / tl.sum(e, 0), mask=i < n)


@triton.jit
def softmax_backward_kernel(G, Y, DX, row_stride, stride, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    g, y = load(G + row * row_stride + i * stride, i < n), load(Y + row * n + i, i < n)
    tl.store(DX + row * n + i, y * (g - tl.sum(g * y, 0)), mask=i < n)


class Softmax(Function):
    @staticmethod
    def forward(ctx, x):
        one_dtype(x)
        y, flat, n = x.new_empty(x.shape), rows(x), x.shape[-1]
        if x.numel():
            softmax_kernel[(len(flat),)](flat, y, *flat.stride(), n, BLOCK=row_block(n))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        dx, g, n = y.new_empty(y.shape), rows(grad), y.shape[-1]
        if y.numel():
            softmax_backward_kernel[(len(g),)](g, y, dx, *g.stride(), n, BLOCK=row_block(n))
        return dx


@triton.jit
def rms_kernel(X, W, Y, Rstd, n, eps, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    x = load(X + row * n + i, i < n)
    rstd = 1 / tl.sqrt(tl.sum(x * x, 0) / n + eps)
    tl.store(Rstd + row, rstd)
    tl.store(Y + row * n + i, x * rstd * load(W + i, i < n), mask=i < n)


@triton.jit
def rms_backward_kernel(G, X, W, Rstd, DX, DW, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    rstd = tl.load(Rstd + row)
    xhat, g = load(X + row * n + i, i < n) * rstd, load(G + row * n + i, i < n)
    gw = g * load(W + i, i < n)
    tl.store(DX + row * n + i, (gw - xhat * (tl.sum(gw * xhat, 0) / n)) * rstd, mask=i < n)
    tl.atomic_add(DW + i, g * xhat, mask=i < n)


class RMSNorm(Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        one_dtype(x, weight)
        need(weight.shape == x.shape[-1:], "one weight for each column")
        x, weight, n = x.contiguous(), weight.contiguous(), x.shape[-1]
        y, rstd = x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)
        if x.numel():
            rms_kernel[(rstd.numel(),)](x, weight, y, rstd, n, float(eps), BLOCK=row_block(n))
        ctx.save_for_backward(x, weight, rstd)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, weight, rstd = ctx.saved_tensors
        n = x.shape[-1]
        dx, dw = x.new_empty(x.shape), rstd.new_zeros(n)
        if x.numel():
            rms_backward_kernel[(rstd.numel(),)](
                grad.contiguous(), x, weight, rstd, dx, dw, n, BLOCK=row_block(n)
            )
        return dx, dw.to(weight.dtype), None


def rms_norm(x, weight, eps):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


@triton.jit
def layer_norm_kernel(X, W, B, Y, n, eps, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    x = load(X + row * n + i, i < n)
    centred = tl.where(i < n, x - tl.sum(x, 0) / n, 0.0)
    xhat = centred / tl.sqrt(tl.sum(centred * centred, 0) / n + eps)
    tl.store(Y + row * n + i, xhat * load(W + i, i < n) + load(B + i, i < n), mask=i < n)


def layer_norm(x, weight, bias, eps):
    one_dtype(x, weight, bias)
    need(weight.shape == bias.shape == x.shape[-1:], "one weight and bias for each column")
    y, n = x.new_empty(x.shape), x.shape[-1]
    if x.numel():
        inputs = x.contiguous(), weight.contiguous(), bias.contiguous()
        layer_norm_kernel[(x.numel() // n,)](*inputs, y, n, float(eps), BLOCK=row_block(n))
    return y


@triton.jit
def swiglu_kernel(Gate, Up, Y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = load(Gate + i, i < n)
    tl.store(Y + i, x / (1 + tl.exp(-x)) * load(Up + i, i < n), mask=i < n)


@triton.jit
def swiglu_backward_kernel(G, Gate, Up, DGate, DUp, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g, x, up = load(G + i, i < n), load(Gate + i, i < n), load(Up + i, i < n)
    s = 1 / (1 + tl.exp(-x))
    tl.store(DGate + i, g * up * (s * (1 + x * (1 - s))), mask=i < n)
    tl.store(DUp + i, g * (x * s), mask=i < n)


class SwiGLU(Function):
    @staticmethod
    def forward(ctx, gate, up):
        one_dtype(gate, up)
        need(gate.shape == up.shape, "the shapes must be equal")
        gate, up = gate.contiguous(), up.contiguous()
        y, n = gate.new_empty(gate.shape), gate.numel()
        if n:
            swiglu_kernel[(triton.cdiv(n, 1024),)](gate, up, y, n, BLOCK=1024)
        ctx.save_for_backward(gate, up)
        return y

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        dgate, dup, n = up.new_empty(up.shape), up.new_empty(up.shape), up.numel()
        if n:
            swiglu_backward_kernel[(triton.cdiv(n, 1024),)](
                grad.contiguous(), gate, up, dgate, dup, n, BLOCK=1024
            )
        return dgate, dup


@triton.jit
def matmul_kernel(A, B, C, m, n, k, a0, a1, b0, b1, BLOCK: tl.constexpr):
    i = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    j = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        a = load(A + i * a0 + inner[None, :] * a1, (i < m) & (inner[None, :] < k))
        b = load(B + inner[:, None] * b0 + j * b1, (inner[:, None] < k) & (j < n))
        acc += tl.dot(a, b, input_precision="ieee")
    tl.store(C + i * n + j, acc, mask=(i < m) & (j < n))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_zeros(m, n)
    if m and n and k:
        grid = triton.cdiv(m, 64), triton.cdiv(n, 64)
        matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), BLOCK=64)
    return c


class Matmul(Function):
    @staticmethod
    def forward(ctx, a, b):
        one_dtype(a, b)
        need(a.shape[1] == b.shape[0], "the inner sizes must be equal")
        ctx.save_for_backward(a, b)
        return matmul(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return matmul(grad, b.T), matmul(a.T, grad)


@triton.jit
def cross_entropy_kernel(X, Target, Loss, DX, n, ignore_index, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    target = tl.load(Target + row)
    if target != ignore_index:
        x = tl.where(i < n, load(X + row * n + i, i < n), -float("inf"))
        x -= tl.max(x, 0)
        total = tl.sum(tl.exp(x), 0)
        tl.store(Loss + row, tl.log(total) - tl.sum(tl.where(i == target, x, 0.0), 0))
        tl.store(DX + row * n + i, tl.exp(x) / total - tl.where(i == target, 1.0, 0.0), mask=i < n)


class CrossEntropy(Function):
    @staticmethod
    def forward(ctx, logits, target, ignore_index):
        one_dtype(logits)
        m, n = logits.shape
        need(target.dtype == torch.int64 and target.shape == (m,), "one int64 target for each row")
        kept = target[target != ignore_index]
        need(bool(((kept >= 0) & (kept < n)).all()), "a target is out of range")
        loss = logits.new_zeros(m, dtype=torch.float32)
        dx = loss.new_zeros(m, n)
        if logits.numel():
            cross_entropy_kernel[(m,)](
                logits.contiguous(), target.contiguous(), loss, dx, n, ignore_index, row_block(n)
            )
        ctx.save_for_backward(dx)
        ctx.count, ctx.dtype = max(len(kept), 1), logits.dtype
        return loss.sum() / len(kept)

    @staticmethod
    def backward(ctx, grad):
        return (ctx.saved_tensors[0] * (grad / ctx.count)).to(ctx.dtype), None, None


def cross_entropy_examples():
    target = torch.randint(67, (10,))
    target[3] = -100
    return [(torch.randn(10, 67), target, -100)]


@triton.jit
def cumsum_kernel(X, Y, row_stride, stride, n, REVERSE: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    carry = tl.zeros((1,), tl.float32)
    for start in range(0, n, BLOCK):
        step = start + tl.arange(0, BLOCK)
        i = n - 1 - step if REVERSE else step
        x = load(X + row * row_stride + i * stride, step < n)
        tl.store(Y + row * n + i, carry + tl.cumsum(x, 0), mask=step < n)
        carry += tl.sum(x, 0)


def scan(x, reverse):
    y, flat = x.new_empty(x.shape), rows(x)
    if x.numel():
        cumsum_kernel[(len(flat),)](flat, y, *flat.stride(), x.shape[-1], reverse, BLOCK=128)
    return y


class Cumsum(Function):
    @staticmethod
    def forward(ctx, x):
        one_dtype(x)
        return scan(x, False)

    @staticmethod
    def backward(ctx, grad):
        return scan(grad, True)


@triton.jit
def attention_kernel(
    Q, K, V, Out, m, n, d, scale, CAUSAL: tl.constexpr, BLOCK: tl.constexpr, D: tl.constexpr
):
    head = tl.program_id(1)
    i = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    f = tl.arange(0, D)[None, :]
    q = load(Q + (head * m + i) * d + f, (i < m) & (f < d))
    top = tl.full((BLOCK,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    acc = tl.zeros((BLOCK, D), tl.float32)
    for start in range(0, n, BLOCK):
        j = start + tl.arange(0, BLOCK)
        offsets, mask = (head * n + j[:, None]) * d + f, (j[:, None] < n) & (f < d)
        scores = tl.dot(q, tl.trans(load(K + offsets, mask)), input_precision="ieee") * scale
        scores = tl.where(j[None, :] < n, scores, -float("inf"))
        if CAUSAL:
            scores = tl.where(j[None, :] <= i, scores, -float("inf"))
        new = tl.maximum(top, tl.max(scores, 1))
        shift = tl.where(new == -float("inf"), 0.0, new)
        p, rescale = tl.exp2(scores - shift[:, None]), tl.exp2(top - shift)
        total = total * rescale + tl.sum(p, 1)
        acc = acc * rescale[:, None] + tl.dot(p, load(V + offsets, mask), input_precision="ieee")
        top = new
    tl.store(Out + (head * m + i) * d + f, acc / total[:, None], mask=(i < m) & (f < d))


def attention(q, k, v, causal):
    one_dtype(q, k, v)
    (batch, heads, m, d), n = q.shape, k.shape[2]
    need(k.shape == v.shape == (batch, heads, n, d), "the shapes do not match")
    need(d <= 256, "the head size must be at most 256")
    out = q.new_zeros(q.shape)
    if q.numel() and n:
        inputs = q.contiguous(), k.contiguous(), v.contiguous()
        scale = math.log2(math.e) / math.sqrt(d)
        attention_kernel[triton.cdiv(m, 32), batch * heads](
            *inputs, out, m, n, d, scale, bool(causal), BLOCK=32, D=max(16, row_block(d))
        )
    return out


def normal(*shapes, then=()):
    return lambda: [(*(torch.randn(shape) for shape in shapes), *then)]


KERNELS = {
    "triton_axpy": (axpy, lambda x, y, a: a * x + y, normal((9, 130), (9, 130), then=(0.7,))),
    "triton_row_sum": (row_sum, lambda x: x.sum(-1), normal((5, 300))),
    "triton_softmax": (Softmax.apply, lambda x: F.softmax(x, -1), normal((6, 77))),
    "triton_rms_norm": (RMSNorm.apply, rms_norm, normal((2, 3, 40), (40,), then=(1e-6,))),
    "triton_layer_norm": (
        layer_norm,
        lambda x, weight, bias, eps: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
        normal((7, 50), (50,), (50,), then=(1e-5,)),
    ),
    "triton_swiglu": (SwiGLU.apply, lambda gate, up: F.silu(gate) * up, normal((8, 45), (8, 45))),
    "triton_matmul": (Matmul.apply, torch.matmul, normal((21, 70), (70, 34))),
    "triton_cross_entropy": (
        CrossEntropy.apply,
        lambda x, target, ignored: F.cross_entropy(x.float(), target, ignore_index=ignored),
        cross_entropy_examples,
    ),
    "triton_cumsum": (Cumsum.apply, lambda x: x.cumsum(-1), normal((3, 170))),
    "triton_attention": (
        attention,
        lambda q, k, v, causal: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
        normal(*[(2, 3, 37, 16)] * 3, then=(True,)),
    ),
}
