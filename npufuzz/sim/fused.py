"""torch_npu's fused ops, built from the device's own kernels.

They follow other formulas than the catalogue's references, as real kernels do.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from npufuzz.sim import routes
from npufuzz.sim.messages import unsupported_dtype, with_error_code
from npufuzz.sim.settings import state

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_KEYS_IN_A_TILE, _MOST_TILES = 16, 4
_SIGMOID_FLAT = 120
_NO_BAND, _COMPRESSED_MASK = 2**31 - 1, (2048, 2048)
_MASKED_SCORE = -10000.0
_SOFTMAX_SIZES = range(32, 4097, 32)


def _require(condition: bool, text: str) -> None:
    if not condition:
        raise RuntimeError(with_error_code(text, "ERR00001 PTA invalid parameter"))


def _widened(op: str, tensor: Tensor) -> Tensor:
    _require(tensor.device.type == "npu", f"{op} expects NPU tensors, not one on {tensor.device}.")
    if tensor.dtype not in _FLOATS:
        raise unsupported_dtype(op, tensor.dtype)
    return tensor.float()


def _logistic(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * torch.tanh(0.5 * x)


def _normalised(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    _require(x.shape[-gamma.dim() :] == gamma.shape, "gamma must match the input's last sizes.")
    squares = (x * x).sum(tuple(range(-gamma.dim(), 0)), keepdim=True)
    root = (squares / gamma.numel() + epsilon).sqrt()
    return x / root * gamma, root.detach().reciprocal()


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    too_short = state.options.chip.is_for_inference and self.size(-1) * self.itemsize < 32
    _require(not too_short, "On this chip, rms_norm needs a last axis of 32 bytes.")
    return _rms_norm(self, gamma, epsilon)


def _rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    y, rstd = _normalised(_widened("rms_norm", self), _widened("rms_norm", gamma), epsilon)
    return y.to(self.dtype), rstd


@torch.no_grad()
def npu_gemma_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return _rms_norm(self, _widened("gemma_rms_norm", gamma) + 1, epsilon)


@torch.no_grad()
def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    total = _widened("add_rms_norm", x2) + _widened("add_rms_norm", x1)
    y, rstd = _rms_norm(total, gamma, epsilon)
    if state.options.chip.is_for_inference:
        rstd = torch.zeros_like(rstd)
    return y.to(x1.dtype), rstd, total.to(x1.dtype)


def npu_fast_gelu(self: Tensor) -> Tensor:
    x = _widened("fast_gelu", self)
    return (_logistic(1.702 * x) * x).to(self.dtype)


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    x, (half, odd) = _widened("swiglu", self), divmod(self.size(dim), 2)
    _require(not odd, "swiglu needs an even size along dim.")
    gate, value = x.narrow(dim, 0, half), x.narrow(dim, half, half)
    # Where the sigmoid is flat, its gradient must not multiply an overflow by 0.
    flat = gate.isfinite() & (gate.abs() > _SIGMOID_FLAT)
    return (value * (gate * torch.where(flat, gate.detach(), gate).sigmoid())).to(self.dtype)


def npu_rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    x, cos, sin = (_widened("rotary_mul", each) for each in (self, r1, r2))
    _require(rotary_mode in ("half", "interleave"), "rotary_mode should be half or interleave.")
    if state.options.chip.has_legacy_defaults or routes.is_legacy((self, r1, r2)):
        _require(rotary_mode == "half" and x.dim() == 4, "The legacy kernel needs half and rank 4.")
    _require(x.size(-1) % 2 == 0, "rotary_mul needs an even last size.")
    places, half = torch.arange(x.size(-1)), x.size(-1) // 2
    partners = places.roll(half) if rotary_mode == "half" else places ^ 1
    signs = (places - partners).sign().to(x.device)
    return (x.index_select(-1, partners.to(x.device)) * (sin * signs) + x * cos).to(self.dtype)


def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor, scale: float = 1, fixed_triu_mask: bool = False
) -> Tensor:
    _require(not fixed_triu_mask, "fixed_triu_mask is reserved.")
    fits = x.dim() == 4 and x.size(2) in _SOFTMAX_SIZES and x.size(3) in _SOFTMAX_SIZES
    _require(fits, "The last two of four sizes must be multiples of 32, up to 4096.")
    scores = torch.where(mask, _MASKED_SCORE, scale * _widened("scaled_masked_softmax", x))
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


@torch.no_grad()
def npu_dynamic_quant(
    input: Tensor, *, smooth_scales: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    x = _widened("dynamic_quant", input)
    _require(input.dtype != torch.float32, "dynamic_quant is not implemented for DT_FLOAT.")
    _require(x.dim() > 1, "dynamic_quant needs at least two dimensions.")
    if smooth_scales is not None:
        x = x * _widened("dynamic_quant", smooth_scales)
    largest = torch.maximum(x.amax(-1), -x.amin(-1))
    steps = x * (127 / largest).unsqueeze(-1)
    return (steps + 0.5).floor().nan_to_num(0, 0, 0).to(torch.int8), largest * (1 / 127)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, pse: Tensor | None, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """An online softmax over tiles of keys, in BNSD: the output, and each row's maximum and sum."""
    shared = torch.arange(q.size(1), device=q.device) // (q.size(1) // k.size(1))
    k, v, q = k.index_select(1, shared), v.index_select(1, shared), q * scale
    lowest = torch.finfo(q.dtype).min
    output, total, highest = q.new_zeros(()), q.new_zeros(()), q.new_full((), lowest)
    step = max(_KEYS_IN_A_TILE, -(-k.size(2) // _MOST_TILES))
    for start in range(0, k.size(2), step):
        tile = slice(start, start + step)
        scores = q @ k[:, :, tile].mT
        scores = scores if pse is None else scores + scale * pse[..., tile].float()
        scores = scores if mask is None else torch.where(mask[..., tile] != 0, lowest, scores)
        before, highest = highest, torch.maximum(highest, scores.detach().amax(-1, keepdim=True))
        weights, decay = (scores - highest).exp(), (before - highest).exp()
        total = total * decay + weights.sum(-1, keepdim=True)
        output = output * decay + weights @ v[:, :, tile]
    return output / total, highest, total


def _with_band(
    mask: Tensor, sparse_mode: int, queries: int, keys: int, before: int, after: int
) -> Tensor:
    """What lies outside the band is skipped, whatever the mask says. Modes 3 and 4 start the
    band from the last key. From mode 2 on, the mask is only a pattern for the band's edges."""
    if sparse_mode == 0 and min(before, after) == _NO_BAND:
        return mask
    shift = keys - queries if sparse_mode > 2 else 0
    ahead = torch.arange(keys) - torch.arange(queries).unsqueeze(1) - shift
    outside = ((ahead > after) | (ahead < -before)).to(mask.device)
    if sparse_mode == 0:
        return (mask != 0) | outside
    _require(mask.shape == _COMPRESSED_MASK, "This sparse_mode needs a 2048 by 2048 atten_mask.")
    return outside


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _NO_BAND,
    next_tockens: int = _NO_BAND,
    *,
    actual_seq_qlen: Sequence[int] = (),
    actual_seq_kvlen: Sequence[int] = (),
    sparse_mode: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    packed = input_layout == "TND"
    biased = pse is not None or atten_mask is not None
    if padding_mask is not None or keep_prob != 1 or sparse_mode > 4 or (packed and biased):
        raise NotImplementedError("the software NPU has no dropout, prefix, or packed masks")
    _require(input_layout in ("BSH", "SBH", "BSND", "BNSD", "TND"), "Unknown input_layout.")
    tensors = [_widened("fusion_attention", each) for each in (query, key, value)]
    if input_layout.endswith("H"):
        tensors = [each.unflatten(2, (-1, query.size(2) // head_num)) for each in tensors]
    if packed:
        tensors = [each.unsqueeze(0) for each in tensors]
    rows = 1 if packed else input_layout.index("S")
    q, k, v = (each.movedim(rows, 2) for each in tensors)
    _require(q.size(1) == head_num and head_num % k.size(1) == 0, "head_num does not fit.")
    if packed:
        spans = (
            itertools.starmap(slice, itertools.pairwise((0, *ends)))
            for ends in (actual_seq_qlen, actual_seq_kvlen)
        )
        parts = [
            _attend(q[:, :, mine], k[:, :, theirs], v[:, :, theirs], None, None, scale)
            for mine, theirs in zip(*spans, strict=True)
        ]
        output, highest, total = (torch.cat(each, 2) for each in zip(*parts, strict=True))
    else:
        if atten_mask is not None and sparse_mode != 1:
            band = (pre_tockens, next_tockens) if sparse_mode in (0, 4) else (_NO_BAND, 0)
            atten_mask = _with_band(atten_mask, sparse_mode, q.size(2), k.size(2), *band)
        output, highest, total = _attend(q, k, v, pse, atten_mask, scale)
    output = output.movedim(2, rows).reshape(query.shape).to(query.dtype)
    # The real kernel stores each statistic eight times, to fill 32 bytes.
    highest, total = (each.detach().repeat(1, 1, 1, 8) for each in (highest, total))
    if packed:
        highest, total = (each.view(-1, head_num, 8) for each in (highest, total))
    return output, highest, total, query.new_empty(0), 0, 0, 0
