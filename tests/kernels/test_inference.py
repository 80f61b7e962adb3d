"""What is inferred from an example, and what the user can state in its place."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import randn

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import KernelRequest
from npufuzz.common.text.limits import limits_text
from npufuzz.worker.kernels.registering import Definition, register_kernel
from npufuzz_strategies import registry
from npufuzz_strategies.generate.streams import batch_cases
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.torch_tensors import runs_on_cpu

_NUMBERS = itertools.count()


@pytest.fixture
def registered():
    names = []

    def register(reference, *examples, limits=None):
        name = f"inferred{next(_NUMBERS)}"
        definition = Definition(reference, reference, examples, limits or {})
        register_kernel(name, definition, KernelRequest())
        names.append(f"kernel.{name}")
        return registry.catalogue()[names[-1]]

    yield register
    for name in names:
        del registry._OPS[name]


def arguments(spec, key):
    (form,) = spec.kernel.limits["forms"]
    return {name: each[key] for name, each in form["arguments"].items() if key in each}


def drawn(spec, count=150):
    return list(
        itertools.islice(batch_cases(0, spec.name, 0, SearchSpace(max_elements=4096)), count)
    )


def rope(q, cos, sin):
    first, second = q.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def grouped_attention(q, k, v):
    group = q.shape[1] // k.shape[1]
    return F.scaled_dot_product_attention(q, *(x.repeat_interleave(group, 1) for x in (k, v)))


def loss(x, target, ignore_index=-100, reduction="mean"):
    return F.cross_entropy(x, target, ignore_index=ignore_index, reduction=reduction)


def masked_sum(x, n):
    return (x * (torch.arange(x.shape[1]) < n[:, None])).sum(1)


def ragged_sums(x, starts):
    return torch.stack([x[a:b].sum(0) for a, b in itertools.pairwise(starts.tolist())])


def write_to_cache(cache, rows, slots):
    cache[slots] = rows


@pytest.mark.parametrize(
    ("reference", "example", "shapes"),
    [
        (lambda x, y: x @ y, (randn(64, 64), randn(64, 64)), "a,b b,c"),
        (lambda x, y: x @ y, (randn(600, 300), randn(300, 600)), "a,b b,c"),
        (lambda x, w: x * w, (randn(8, 8), randn(8)), "a,b b"),
        (lambda x, w: x * w, (randn(1, 5, 8), randn(1, 8)), "a,b,c 1,c"),
        (rope, (randn(3, 16, 64), randn(16, 32), randn(16, 32)), "a,b,2*c b,c b,c"),
        (
            grouped_attention,
            (randn(3, 8, 16, 64), randn(3, 2, 16, 64), randn(3, 2, 16, 64)),
            "a,g*d,b,c a,d,e,c a,d,e,f",
        ),
        (torch.nn.Linear(6, 5), (randn(6, 6),), "a,6 5,6 5"),
    ],
)
def test_sizes_are_linked_as_the_reference_needs(registered, reference, example, shapes):
    found = arguments(registered(reference, example), "shape").values()
    assert " ".join(",".join(map(str, each)).replace(" ", "") for each in found) == shapes


def test_a_size_keeps_the_multiple_and_the_least_value_that_the_reference_needs(registered):
    spec = registered(lambda x: F.glu(x).amax(0), (randn(5, 12),))
    sizes = spec.kernel.limits["forms"][0]["sizes"]
    assert (sizes["a"]["min"], sizes["b"]["multiple_of"]) == (1, 2)


def test_an_integer_that_repeats_a_size_follows_it_and_a_blocks_size_stays(registered):
    spec = registered(lambda x, width, count, block: x * 2, (randn(6, 10), 10, 60, 10))
    assert arguments(spec, "size") == {"width": "b", "count": "a * b"}
    assert arguments(spec, "values") == {"block": [10]}


@pytest.mark.parametrize(
    ("reference", "example", "key", "expected"),
    [
        (loss, (randn(4, 1000), torch.tensor([1, 2, 3, 7])), "range", {"target": [0, "b - 1"]}),
        (loss, (randn(4, 9), torch.tensor([1, 2, 3, 7])), "also", {"target": ["ignore_index"]}),
        (lambda x, t: F.nll_loss(x, t), (randn(2, 9), torch.tensor([1, 2])), "also", {"t": [-100]}),
        (masked_sum, (randn(3, 10), torch.tensor([3, 9, 5])), "range", {"n": [1, "b"]}),
        (ragged_sums, (randn(20, 6), torch.tensor([0, 4, 9, 20])), "offsets", {"starts": "a"}),
        (
            write_to_cache,
            (randn(32, 8), randn(2, 8), torch.tensor([3, 9])),
            "distinct",
            {"slots": True},
        ),
        (lambda x, k: x.topk(k), (randn(4, 16), 3), "range", {"k": [1, "b"]}),
        (lambda x: x.log(), (torch.rand(4, 3),), "range", {"x": [2**-6, 4]}),
        (lambda x: x.exp(), (torch.rand(4, 3),), "range", {}),
        (lambda x, m: x * m, (randn(3, 3), torch.eye(3)), "values", {"m": [0, 1]}),
        (lambda x, dim: x.softmax(dim), (randn(3, 4), 1), "values", {"dim": [1, -2, 0]}),
    ],
)
def test_indices_masks_and_options_get_their_ranges(registered, reference, example, key, expected):
    spec = registered(reference, example)
    assert arguments(spec, key) == expected
    cases = drawn(spec)
    valid = [c for c in cases if runs_on_cpu(c) and not spec.kernel.objection(c, c.step)]
    assert len(valid) >= 0.75 * len(cases)


def test_an_option_that_the_example_leaves_out_varies(registered):
    spec = registered(loss, (randn(4, 9), torch.tensor([1, 2, 3, 7])))
    assert {case.step.kwargs.get("reduction") for case in drawn(spec)} == {None, "sum", "none"}


def test_each_kind_of_example_is_drawn(registered):
    def scaled(x, weight):
        return x if weight is None else x * weight

    spec = registered(scaled, (randn(2, 3, 4), randn(4)), (randn(5, 6), None))
    kinds = {(len(case.tensors["x"].shape), case.step.args[1] is None) for case in drawn(spec)}
    assert kinds == {(3, False), (2, True)}


@pytest.mark.parametrize("more", [[], [(randn(3, 4, 4), randn(4))]])
def test_what_is_printed_can_be_pasted_back(registered, more):
    examples = [(randn(4, 4), torch.full((4, 4), -torch.inf).triu(1)), *more]
    first = registered(lambda x, mask: (x + mask).softmax(-1), *examples).kernel.limits
    exec(limits_text(first), pasted := {})
    again = registered(lambda x, mask: (x + mask).softmax(-1), *examples, limits=pasted["limits"])
    assert again.kernel.limits == first


def test_stated_limits_hold_for_drawn_cases_and_for_edited_ones(registered):
    limits = {
        "dtypes": ["float16"],
        "backward": False,
        "sizes": {"b": {"min": 8, "max": 64, "multiple_of": 8}},
        "arguments": {"x": {"contiguous": True, "range": [1, 2]}},
    }
    example = (randn(4, 16), randn(16))
    free, limited = (registered(lambda x, w: x * w, example, limits=each) for each in ({}, limits))
    cases = drawn(limited)
    assert {case.tensors["x"].shape[1] for case in cases} <= set(range(8, 65, 8))
    assert not any(limited.kernel.objection(case, case.step) for case in cases)
    objections = {limited.kernel.objection(case, case.step) for case in drawn(free, 600)}
    assert {"the size b", "the dtypes"} <= objections


def test_a_keyword_only_option_varies_unless_a_partial_has_bound_it(registered):
    def scaled(x, *, scale=2.0, dim=-1):
        return x.cumsum(dim) * scale

    spec = registered(partial(scaled, dim=0), (randn(4, 6),))
    assert arguments(spec, "values") == {"scale": [2.0, 1.0, 4.0]}
    assert all(runs_on_cpu(case) for case in drawn(spec, 30))


def test_a_result_that_grows_with_the_square_of_a_size_stays_small(registered):
    spec = registered(lambda x: (x @ x.T).sum(1), (randn(8, 4),))
    cases = itertools.islice(batch_cases(0, spec.name, 0, SearchSpace(max_elements=1 << 20)), 500)
    assert 256 < max(case.tensors["x"].shape[0] for case in cases) <= 2048


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"dtype": ["float16"]}, "did you mean dtypes"),
        ({"dtypes": ["half"]}, "unknown dtype in limits 'half'"),
        ({"arguments": {"xx": {}}}, "unknown argument in limits 'xx'"),
        ({"arguments": {"x": {"contigous": True}}}, "arguments.x.contigous: there is no such key"),
        ({"arguments": {"x": {"shape": ["a"]}}}, "x has 2 axes"),
        ({"arguments": {"x": {"shape": ["a", "2 b"]}}}, "is no formula"),
        ({"arguments": {"x": {"range": [0, "n"]}}}, "unknown size in limits 'n'"),
        ({"arguments": {"x": {"shape": ["a", "b / 2"]}}}, "'b / 2' gives no integer"),
        ({"arguments": {"x": {"shape": ["a", "2 ** b"]}}}, "do not tell the sizes"),
        ({"arguments": {"x": {"range": [3, 1]}}}, "x.range leaves no value"),
        ({"arguments": {"x": {"values": ["mean"]}}}, "x.values takes numbers"),
        ({"sizes": {"n": {"min": 1}}}, "unknown size in limits 'n'"),
        ({"sizes": {"a": {"min": 3, "max": 7, "multiple_of": 8}}}, "leaves no size"),
        ({"sizes": {"a": 8}}, "a takes a dict"),
        ("contiguous", "takes a dict"),
    ],
)
def test_a_mistake_in_the_limits_is_named(registered, limits, message):
    with pytest.raises(UsageError, match=message):
        registered(lambda x: x * 2, (randn(4, 6),), limits=limits)


@pytest.mark.parametrize(
    ("reference", "examples", "message"),
    [
        (torch.relu, [], "at least one example"),
        (torch.relu, [randn(3)], r"such as \(x,\), not a Tensor"),
        (torch.mm, [(randn(2, 3), randn(2, 3))], "fails on an example on the CPU: RuntimeError"),
        (F.dropout, [(randn(99),)], "another result each time"),
        (lambda x: None, [(randn(3),)], "returns no tensor"),
        (3, [(randn(3),)], "must be callable"),
    ],
)
def test_a_bad_example_or_reference_is_named(registered, reference, examples, message):
    with pytest.raises(UsageError, match=message):
        registered(reference, *examples)
