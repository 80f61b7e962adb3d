"""Random ops. Devices have generators of their own, so samples are checked by property.

Each op seeds first, so that a failure replays. A correct sampler misses a property less often than
once in 1e10 cases.
"""

import math
from typing import Any

import torch

from npufuzz_strategies.model.dtypes import FLOATS, INTEGERS, NUMBERS, REALS
from npufuzz_strategies.ops.creation import holding
from npufuzz_strategies.registry import Function, family
from npufuzz_strategies.spec.draw import DEVICE, Call, Draw, DTypeArgument, call, tensor
from npufuzz_strategies.spec.policy import Policy

op = family("sampling", backward=False)
Tensors = list[torch.Tensor]


def checked_by(properties: Function) -> Policy:
    return Policy(exact=True, properties=properties)


def a_seed(draw: Draw) -> int:
    return draw.integer(0, 2**32 - 1)


def is_likely(hits: torch.Tensor, chance: Any, slack: Any = 0.0) -> torch.Tensor:
    """Whether independent trials hit about as often as they should, by Hoeffding's inequality."""
    count = max(hits.numel(), 1)
    return torch.as_tensor(abs(hits.sum() / count - chance) <= math.sqrt(14 / count) + slack)


def has_quantiles(sample: torch.Tensor, chances: dict[float, float], slack: Any) -> torch.Tensor:
    return torch.stack([is_likely(sample <= x, chance, slack) for x, chance in chances.items()])


def _uniform(outputs: Tensors, *args: Any, low: float = 0, high: float = 1, **_: Any) -> Tensors:
    sample, eps = outputs[0].double(), torch.finfo(outputs[0].dtype).eps
    # Scaling may round a sample up to the end of its range.
    in_range = (low <= sample) & (sample <= high)
    if low == high:
        return [in_range]
    chances = {low + (high - low) * share: share for share in (0.1, 0.5, 0.9)}
    slack = 2 * eps * max(abs(low), abs(high)) / (high - low)
    return [in_range, has_quantiles(sample, chances, slack)]


def _below_one(outputs: Tensors, **_: Any) -> Tensors:
    return [outputs[0] < 1, *_uniform(outputs)]


def _normal(outputs: Tensors, mean: Any = 0.0, std: Any = 1.0, **_: Any) -> Tensors:
    sample, eps = outputs[0].double(), torch.finfo(outputs[0].dtype).eps
    mean, std = (torch.as_tensor(each).double().expand_as(sample) for each in (mean, std))
    in_range = (sample - mean).abs() <= 10 * std + eps * mean.abs()
    spread = std > 0
    if not spread.any():
        return [in_range]
    chances = {z: (1 + math.erf(z / math.sqrt(2))) / 2 for z in (-1.5, -0.5, 0.0, 1.0)}
    slack = 2 * eps * (1 + (mean.abs() / std)[spread].max())
    return [in_range, has_quantiles(((sample - mean) / std)[spread], chances, slack)]


def _normal_fill(outputs: Tensors, input: torch.Tensor, **kwargs: Any) -> Tensors:
    return _normal(outputs, **kwargs)


def _exponential(outputs: Tensors, input: torch.Tensor, lambd: float = 1.0, **_: Any) -> Tensors:
    sample, eps = outputs[0].double() * lambd, torch.finfo(outputs[0].dtype).eps
    chances = {x: -math.expm1(-x) for x in (0.25, 1.0, 2.0)}
    return [(sample >= 0) & (sample < 50), has_quantiles(sample, chances, 2 * eps)]


def _integers(outputs: Tensors, low: int, high: int, **_: Any) -> Tensors:
    sample = outputs[0].double()
    chances = {low + n: (n + 1) / (high - low) for n in (0, (high - low - 1) // 2)}
    in_range = (low <= sample) & (sample < high) & (sample == sample.round())
    return [in_range, has_quantiles(sample, dict(chances.items()), 1e-3)]


def _permutation(outputs: Tensors, n: int, **_: Any) -> Tensors:
    sample = outputs[0].double()
    # The chance that 15 given elements of a permutation are all in place is 1 in 15! at most.
    shuffled = (sample == torch.arange(n)).sum() < 15
    return [sample.sort().values, shuffled]


def _coins(outputs: Tensors, input: torch.Tensor, p: Any = None, **_: Any) -> Tensors:
    sample = outputs[0].double()
    chance = torch.as_tensor(input if p is None else p).double().expand_as(sample)
    possible = ((sample == 0) & (chance < 1)) | ((sample == 1) & (chance > 0))
    # The uniform numbers behind them may be as coarse as bfloat16.
    halves = [half for half in (chance < 0.5, chance >= 0.5) if half.any()]
    return [possible, *(is_likely(sample[half], chance[half].mean(), 2**-7) for half in halves)]


def rand(seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.rand(**kwargs)


def randn(seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.randn(**kwargs)


@op(rand, policy=checked_by(_below_one), out=True)
@op(randn, policy=checked_by(_normal), out=True)
def _floats(draw: Draw) -> Call:
    return call(size=draw.shape(), dtype=DTypeArgument(), device=DEVICE, seed=a_seed(draw))


def randint(low: int, high: int, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.randint(low, high, **kwargs)


@op(randint, policy=checked_by(_integers), dtypes=NUMBERS, out=True)
def _randint(draw: Draw) -> Call:
    # Wide ranges are powers of two, which a remainder does not bias.
    low = draw.choice(0, 0, 0, 1, -5, 100, 2**24 + 1, -(2**31), 2**32 + 1)
    high = low + draw.choice(2, 10, 1, 3, 27, 2**16, 2**31, 2**40)
    fitting = holding(low, high - 1).among
    dtypes = tuple(d for d in fitting if d in INTEGERS or max(-low, high) <= 256)
    dtype = draw.choice(DTypeArgument(dtypes), DTypeArgument(dtypes), None)
    return call(low, high, size=draw.shape(), dtype=dtype, device=DEVICE, seed=a_seed(draw))


def randperm(n: int, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.randperm(n, **kwargs)


@op(randperm, policy=checked_by(_permutation), dtypes=NUMBERS, out=True)
def _randperm(draw: Draw) -> Call:
    n = draw.size()
    dtype = draw.maybe(DTypeArgument(NUMBERS if n <= 127 else ("int64", "int32", "float32")))
    return call(n, dtype=dtype, device=DEVICE, seed=a_seed(draw))


def uniform_(input: torch.Tensor, low: float = 0, high: float = 1, seed: int = 0) -> torch.Tensor:
    torch.manual_seed(seed)
    return input.uniform_(low, high)


def uniform(input: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    return uniform_(input.clone(), **kwargs)


@op(uniform, policy=checked_by(_uniform), inplace=uniform_)
def _uniform_call(draw: Draw) -> Call:
    low, high = draw.choice((None, None), (-1, 1), (2, 6), (-8, -7.5), (0, 2**-6), (3, 3))
    return call(tensor(*draw.shape(), within=(17, 19)), low=low, high=high, seed=a_seed(draw))


def normal(mean: Any, std: Any, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.normal(mean, std, **kwargs)


@op(normal, policy=checked_by(_normal), params="mean std", out=True)
def _normal_call(draw: Draw) -> Call:
    shape = draw.shape()
    means, stds = tensor(*shape, within=(-4, 4)), tensor(*shape, within=(0.5, 4))
    mean, std = draw.choice((means, stds), (means, 2.0), (-1.5, stds), (means, 0.0), (3.0, 0.5))
    if isinstance(mean, float) and isinstance(std, float):
        return call(mean, std, size=shape, dtype=DTypeArgument(), device=DEVICE, seed=a_seed(draw))
    return call(mean, std, seed=a_seed(draw))


def normal_(input: torch.Tensor, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return input.normal_(**kwargs)


def normal_like(input: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    return normal_(input.clone(), **kwargs)


@op(normal_like, policy=checked_by(_normal_fill), name="normal_", inplace=normal_)
def _normal_fill_call(draw: Draw) -> Call:
    mean, std = draw.maybe(1.5, -4.0), draw.maybe(1.5, 0.02, 0.0)
    return call(tensor(*draw.shape(), within=(17, 19)), mean=mean, std=std, seed=a_seed(draw))


def exponential_(input: torch.Tensor, lambd: float = 1.0, seed: int = 0) -> torch.Tensor:
    torch.manual_seed(seed)
    return input.exponential_(lambd)


def exponential(input: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    return exponential_(input.clone(), **kwargs)


@op(exponential, policy=checked_by(_exponential), inplace=exponential_)
def _exponential_call(draw: Draw) -> Call:
    lambd = draw.maybe(2.0, 0.25, 64.0)
    return call(tensor(*draw.shape(), within=(-19, -17)), lambd=lambd, seed=a_seed(draw))


def bernoulli(input: torch.Tensor, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.bernoulli(input, **kwargs)


@op(bernoulli, policy=checked_by(_coins), out=True)
def _bernoulli(draw: Draw) -> Call:
    chances = draw.choice((0, 1), (0, 1), (0, 1), (0, 0.1), (0, 0), (1, 1))
    return call(tensor(*draw.shape(), within=chances), seed=a_seed(draw))


def bernoulli_(input: torch.Tensor, p: Any, seed: int = 0) -> torch.Tensor:
    torch.manual_seed(seed)
    return input.bernoulli_(p)


def bernoulli_like(input: torch.Tensor, p: Any, seed: int = 0) -> torch.Tensor:
    return bernoulli_(input.clone(), p, seed)


@op(
    bernoulli_like,
    policy=checked_by(_coins),
    name="bernoulli_",
    dtypes=FLOATS + REALS,
    inplace=bernoulli_,
)
def _bernoulli_fill(draw: Draw) -> Call:
    shape = draw.shape()
    chances = tensor(*draw.broadcastable(shape), dtype="float32", within=(0, 1))
    p = draw.choice(0.5, 0.1, 0.9, 0.0, 1.0, chances, chances)
    return call(tensor(*shape, within=(90, 99)), p=p, seed=a_seed(draw))


def _slopes(
    outputs: Tensors,
    input: torch.Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    **_: Any,
) -> Tensors:
    result, input, limits = outputs[0].double(), input.double(), torch.finfo(outputs[0].dtype)
    low, high = (lower, upper) if training else ((lower + upper) / 2,) * 2
    slack = 2 * limits.eps * input.abs() + limits.smallest_normal
    scaled = (input * high - slack <= result) & (result <= input * low + slack)
    slopes = (result / input)[input < -(2**-6)]
    shares = (0.1, 0.5, 0.9) if low < high and len(slopes) else ()
    spread = (is_likely(slopes <= low + (high - low) * s, s, 16 * limits.eps) for s in shares)
    return [torch.where(input > 0, result == input, scaled), *spread]


def rrelu(input: torch.Tensor, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.rrelu(input, **kwargs)


def rrelu_(input: torch.Tensor, seed: int = 0, **kwargs: Any) -> torch.Tensor:
    torch.manual_seed(seed)
    return torch.rrelu_(input, **kwargs)


@op(
    rrelu,
    policy=checked_by(_slopes),
    # The CPU draws no slopes in float16.
    dtypes=("float32", "bfloat16", "float64"),
    inplace=rrelu_,
    aten="rrelu_with_noise",
)
def _rrelu(draw: Draw) -> Call:
    lower, upper = draw.choice((None, None), (0.25, 0.75), (0, 1), (0.5, 0.5))
    input, training = tensor(*draw.shape(), within=(-8, 8)), draw.choice(True, True, None)
    return call(input, lower=lower, upper=upper, training=training, seed=a_seed(draw))
