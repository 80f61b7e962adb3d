"""Linear algebra, on batches of small matrices that are well conditioned by construction."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import COMPLEX, NUMBERS
from npufuzz_strategies.registry import Strategy, family
from npufuzz_strategies.spec.draw import Call, Draw, DTypeArgument, Operand, call, tensor
from npufuzz_strategies.spec.policy import Policy

# The CPU factorises nothing in half precision.
_DTYPES = ("float32", "float64", *COMPLEX)
op = family("linalg", dtypes=_DTYPES, out=True)
_MOST_ROWS, _MOST_MATRICES = 33, 257
_LONGEST_BATCH = 512
_SPECTRAL = ("nuc", 2, -2)


def _steps(input: torch.Tensor, *args: Any, **kwargs: Any) -> int:
    """Iterative methods, such as Jacobi's, round each element once in each of several sweeps."""
    return 64 * max(input.shape[-2:])


_FACTORISING = Policy(length=_steps, normwise=True, unit="matmul")


def _linalg(function: Callable[..., Any], **policy: Any) -> Callable[[Strategy], Strategy]:
    return op(
        function,
        name=function.__name__.removeprefix("linalg_"),
        policy=replace(_FACTORISING, **policy),
        # A gradient would depend on the same free signs as the factors do. The `_sign_free` ops
        # have one that does not.
        backward="canonical" not in policy,
    )


def _batch(draw: Draw) -> tuple[int, ...]:
    batch: list[int] = []
    for _ in range(draw.choice(0, 0, 1, 1, 2)):
        # Each matrix is drawn on its own, which is slow.
        batch.append(draw.size(most=min(_MOST_MATRICES, _LONGEST_BATCH // max([*batch, 1]))))
    return tuple(batch)


def _size(draw: Draw) -> int:
    rows = draw.size(most=_MOST_ROWS)
    # The work is cubic.
    draw.factor(rows)
    return rows


def _matrices(draw: Draw, *shape: int, shuffled: bool = True, signed: bool = True) -> Operand:
    """Small values, with one larger value in each row and column. The larger ones differ, so the
    singular values do too. If they are off the diagonal, a solver must pivot."""
    *batch, rows, columns = shape
    random, count = draw.random(), min(rows, columns)
    planted = []
    for start in range(0, math.prod(shape), rows * columns or 1):
        places = random.sample(range(columns), count) if shuffled else range(count)
        sizes = random.sample(range(count), count)
        for row, (column, size) in enumerate(zip(places, sizes, strict=True)):
            sign = random.choice((1, -1)) if signed else 1
            planted.append((start + row * columns + column, sign * (1 + 2 * (size + 0.5) / count)))
    small = 0.5 / max(rows, columns, 1)
    return Operand((*batch, rows, columns), within=(-small, small), planted=tuple(planted))


def _square(draw: Draw, **options: bool) -> Operand:
    size = _size(draw)
    return _matrices(draw, *_batch(draw), size, size, **options)


def _oblong(draw: Draw) -> Operand:
    rows, columns = draw.size(most=_MOST_ROWS), draw.size(most=_MOST_ROWS)
    return _matrices(draw, *_batch(draw), rows, columns)


@_linalg(torch.linalg.det, normwise=False)
@_linalg(torch.linalg.slogdet, logarithm=True)
@_linalg(torch.linalg.inv)
def of_a_square(draw: Draw) -> Call:
    return call(_square(draw))


@_linalg(torch.linalg.matrix_power, composite=True)
def matrix_power(draw: Draw) -> Call:
    return call(_square(draw), n=draw.choice(2, 3, 0, 1, -1, -2, 4, 7))


def _sides(draw: Draw, matrices: Operand, left: bool | None) -> Operand:
    *batch, size, _ = matrices.shape
    sides = (size, draw.size()) if left is None else (draw.size(), size)
    return tensor(*draw.broadcastable(tuple(batch)), *sides, within=(-4, 4))


@_linalg(torch.linalg.solve)
def solve(draw: Draw) -> Call:
    matrices, left = _square(draw), draw.choice(None, None, False)
    if draw.choice(False, False, False, True):
        vectors = draw.choice(matrices.shape[-1:], matrices.shape[:-1])
        return call(matrices, tensor(*vectors, within=(-4, 4)))
    return call(matrices, _sides(draw, matrices, left), left=left)


@_linalg(torch.linalg.solve_triangular)
def solve_triangular(draw: Draw) -> Call:
    matrices, left = _square(draw, shuffled=False), draw.maybe(False)
    sides = _sides(draw, matrices, left)
    return call(matrices, sides, upper=draw.flag(), left=left, unitriangular=draw.maybe(True))


def cholesky(input: torch.Tensor, **kwargs: Any) -> Any:
    return torch.linalg.cholesky(input + input.mH, **kwargs)


@_linalg(cholesky)
def _cholesky(draw: Draw) -> Call:
    return call(_square(draw, shuffled=False, signed=False), upper=draw.maybe(True))


def _qr_without_signs(q: torch.Tensor, r: torch.Tensor) -> list[torch.Tensor]:
    return [q @ r, q.mH @ q, r.tril().abs()]


def _independent_columns(draw: Draw) -> Operand:
    size = _size(draw)
    rows, columns = draw.choice((size, size), (size + 3, size), (2 * size, size), (size, size + 2))
    # Only independent leading columns fix the diagonal of R.
    return _matrices(draw, *_batch(draw), rows, columns, shuffled=rows >= columns)


@_linalg(torch.linalg.qr, canonical=_qr_without_signs)
def qr(draw: Draw) -> Call:
    return call(_independent_columns(draw), mode=draw.maybe("complete"))


def _svd_without_signs(u: torch.Tensor, s: torch.Tensor, vh: torch.Tensor) -> list[torch.Tensor]:
    count = s.size(-1)
    rebuilt = (u[..., :count] * s.unsqueeze(-2)) @ vh[..., :count, :]
    # For an empty matrix, torch leaves the full factors unspecified.
    return [s, rebuilt, *((u.mH @ u, vh @ vh.mH) if count else ())]


@_linalg(torch.linalg.svd, canonical=_svd_without_signs)
def svd(draw: Draw) -> Call:
    return call(_oblong(draw), full_matrices=draw.maybe(False))


@_linalg(torch.linalg.svdvals)
def svdvals(draw: Draw) -> Call:
    return call(_oblong(draw))


def _eigh_without_signs(values: torch.Tensor, vectors: torch.Tensor) -> list[torch.Tensor]:
    return [values, (vectors * values.unsqueeze(-2)) @ vectors.mH, vectors.mH @ vectors]


@_linalg(torch.linalg.eigh, canonical=_eigh_without_signs)
@_linalg(torch.linalg.eigvalsh)
def eigh(draw: Draw) -> Call:
    return call(_square(draw, shuffled=False), UPLO=draw.maybe("U"))


def qr_sign_free(input: torch.Tensor) -> list[torch.Tensor]:
    """The one factorisation in which the diagonal of R is positive."""
    q, r = torch.linalg.qr(input)
    signs = r.detach().diagonal(0, -2, -1).sgn()
    return [q * signs.unsqueeze(-2), r * signs.conj().unsqueeze(-1)]


def weighted_columns(vectors: torch.Tensor) -> torch.Tensor:
    """With equal weights, or the values as weights, most terms of a gradient would cancel."""
    weights = torch.arange(1, vectors.size(-1) + 1) / 8
    return vectors * weights.to(vectors.device, vectors.dtype)


def svd_sign_free(input: torch.Tensor, **kwargs: Any) -> list[torch.Tensor]:
    """Each product holds a vector's sign twice."""
    u, s, vh = torch.linalg.svd(input, **kwargs)
    u, vh = u[..., : s.size(-1)], vh[..., : s.size(-1), :]
    return [weighted_columns(u) @ vh, weighted_columns(u) @ u.mH, s]


def eigh_sign_free(input: torch.Tensor, **kwargs: Any) -> list[torch.Tensor]:
    """The product holds each vector's sign twice."""
    values, vectors = torch.linalg.eigh(input, **kwargs)
    return [weighted_columns(vectors) @ vectors.mH, values]


def _too_close(values: torch.Tensor, distances: torch.Tensor) -> bool:
    """Then the vectors are not unique. No draw is like that, but a shrunk case may be."""
    return bool(distances.numel()) and not distances.abs().min() > values.abs().max() / 1024


def _has_dependent_columns(input: torch.Tensor) -> bool:
    r = torch.linalg.qr(input).R
    return _too_close(r, r.diagonal(0, -2, -1))


def _singular_values_meet(input: torch.Tensor, **kwargs: Any) -> bool:
    values = torch.linalg.svdvals(input)
    return _too_close(values, torch.cat([values.diff(), values], -1))


def _eigenvalues_meet(input: torch.Tensor, **kwargs: Any) -> bool:
    values = torch.linalg.eigvalsh(input, **kwargs)
    return _too_close(values, values.diff())


def _sign_free(
    function: Callable[..., Any], undefined: Callable[..., bool]
) -> Callable[[Strategy], Strategy]:
    policy = replace(_FACTORISING, composite=True, undefined=undefined)
    return op(function, policy=policy, out=False)


@_sign_free(qr_sign_free, _has_dependent_columns)
def _qr_sign_free(draw: Draw) -> Call:
    return call(_independent_columns(draw))


@_sign_free(svd_sign_free, _singular_values_meet)
def _svd_sign_free(draw: Draw) -> Call:
    return call(_oblong(draw), full_matrices=draw.maybe(False))


@_sign_free(eigh_sign_free, _eigenvalues_meet)
def _eigh_sign_free(draw: Draw) -> Call:
    return call(_square(draw, shuffled=False), UPLO=draw.maybe("U"))


def _summed(input: torch.Tensor, ord: Any = "fro", dim: Any = (-2, -1), **kwargs: Any) -> int:
    sizes = [input.size(each) for each in dim]
    return 64 * max(sizes) if ord in _SPECTRAL else math.prod(sizes)


def _singular_vectors(e: float, name: str, input: torch.Tensor, **kwargs: Any) -> float:
    """A spectral norm's gradient is made of unit vectors, which are accurate absolutely."""
    return e * _steps(input) / 4 if kwargs.get("ord") in _SPECTRAL else 0.0


@op(
    torch.linalg.matrix_norm,
    name="matrix_norm",
    policy=Policy(length=_summed, composite=True, unit="matmul", gradient_term=_singular_vectors),
)
def matrix_norm(draw: Draw) -> Call:
    order, keepdim = draw.choice(None, 1, -1, math.inf, -math.inf, *_SPECTRAL), draw.maybe(True)
    if order in _SPECTRAL:
        rows, columns = (draw.size(least=1, most=_MOST_ROWS) for _ in range(2))
        return call(_matrices(draw, *_batch(draw), rows, columns), ord=order, keepdim=keepdim)
    shape = draw.shape(min_rank=2, max_rank=5, least=1)
    return call(
        tensor(*shape),
        ord=order,
        dim=draw.maybe(tuple(draw.distinct(len(shape), 2))),
        keepdim=keepdim,
        dtype=draw.choice(None, None, None, DTypeArgument()),
    )


# Each product may be rounded before the two are subtracted.
@op(torch.linalg.cross, name="cross", policy=Policy(composite=True), dtypes=NUMBERS + COMPLEX)
def cross(draw: Draw) -> Call:
    batch = draw.shape(max_rank=4)
    other = batch if draw.flag() else tuple(draw.choice(size, 1) for size in batch)
    place = draw.integer(0, len(batch))
    return call(
        *(tensor(*shape[:place], 3, *shape[place:]) for shape in (batch, other)),
        dim=place if place < len(batch) else draw.maybe(-1),
    )


@op(
    torch.trace,
    policy=Policy(length=lambda input: min(input.shape), sums="plain"),
    dtypes=("float32", "float64", *COMPLEX, "int64", "int32", "int8"),
    out=False,
)
def trace(draw: Draw) -> Call:
    return call(tensor(draw.size(), draw.size()))
