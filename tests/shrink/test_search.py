"""The search and the explanation, against failures that are plain predicates."""

import math

import pytest

from npufuzz.common.edits.roles import Roles
from npufuzz.common.edits.triggers import Trigger, avoid_triggers
from npufuzz.common.model.results import Failure, Result
from npufuzz.common.text.conditions import describe
from npufuzz.parent.shrink.explain import explain
from npufuzz.parent.shrink.search import Shrinker
from npufuzz.parent.shrink.trials import Trials
from npufuzz.worker.builders.repair import repair
from npufuzz.worker.op_metadata import describe_ops
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.model.case import Case, Recipe, Ref, Step, Tensor, View
from npufuzz_strategies.model.dtypes import FLOATS
from npufuzz_strategies.model.formats import FORMATS
from npufuzz_strategies.model.values import values_of
from npufuzz_strategies.spec.search_space import SearchSpace
from tests.support import one_step

WRONG = Failure("wrong_value", "")


def roles_of(op):
    return Roles(describe_ops()[op], schema_of(op))


def trials_for(bug, budget=3000):
    def run(case):
        try:
            Reference(case).run()
        except (RuntimeError, IndexError, ValueError, TypeError):
            return Result(case, "invalid")
        failure = bug(case)
        failure = failure if isinstance(failure, Failure) else WRONG if failure else None
        return Result(case, "failed" if failure else "passed", failure)

    return Trials(run, budget, lambda: False)


def shrunk(case, bug, budget=3000, **options):
    trials = trials_for(bug, budget)
    return Shrinker(trials.run(case), roles_of(case.op), trials, **options).shrink()


def noise(*shape, dtype="float32", planted=(), **more):
    return Tensor(shape, dtype, Recipe("uniform", -4, 4, 1, planted), **more)


BIG_LOSS = one_step(
    "nll_loss",
    {
        "input": noise(256, 100, dtype="float16", format="NC1HWC0", view=View((1, 256), 3)),
        "target": Tensor((256,), "int64", Recipe("integers", 0, 99, 2, ((200, 41),))),
        "weight": noise(100, dtype="float16"),
    },
    positional=["input", "target"],
    weight=Ref("weight"),
    ignore_index=41,
    reduction="sum",
)


def loss_bug(case):
    scores, target = case.tensors["input"], case.tensors["target"]
    ignored = case.step.kwargs.get("ignore_index", -100)
    return (
        (scores.dtype, scores.format) == ("float16", "NC1HWC0")
        and target.elements > 16
        and ignored in values_of(target)
    )


def test_linked_dimensions_and_indices_shrink_together():
    case = shrunk(BIG_LOSS, loss_bug).case
    assert {name: t.shape for name, t in case.tensors.items()} == {
        "input": (17, 1),
        "target": (17,),
    }
    assert (case.tensors["input"].view, case.step.kwargs) == (None, {})


def test_the_explanation_names_the_needs_and_nothing_else():
    roles, best = roles_of("nll_loss"), shrunk(BIG_LOSS, loss_bug)
    space = SearchSpace(dtypes=FLOATS, formats=tuple(FORMATS))
    conditions, nearest = explain(best, roles, trials_for(loss_bug), space)
    assert [describe(condition) for condition in conditions][:4] == [
        "float16",
        "input in NC1HWC0",
        "ignore_index among the indices",
        "a size of 17 or more in axis 0 of input",
    ]
    assert nearest == "passes at input.shape[0] = 16"
    trigger = Trigger(conditions, roles)
    assert trigger.holds(BIG_LOSS)
    around = [avoid_triggers(BIG_LOSS, [trigger], turn) for turn in range(4)]
    assert len(set(map(repr, around))) == 4
    assert not any(map(loss_bug, around))


def test_a_tensor_stays_passed_twice_only_if_that_matters():
    case = one_step("mul", {"input": noise(40)}, positional=["input", "input"])
    apart = shrunk(case, lambda c: c.tensors[c.step.args[1].name].elements > 16).case
    assert {name: t.shape for name, t in apart.tensors.items()} == {"input": (), "other": (17,)}
    assert list(shrunk(case, lambda c: len(c.tensors) == 1).case.tensors) == ["input"]


def test_out_tensors_fit_the_results_and_not_the_form_that_is_judged():
    out = {name: noise(1) for name in ("u", "s", "vh")}
    case = one_step(
        "svd", {"input": noise(3, 2), **out}, positional=["input"], variant="out", out=tuple(out)
    )
    assert [repair(case).tensors[name].shape for name in out] == [(3, 3), (2,), (2, 2)]


def test_one_value_is_found_in_a_large_tensor():
    case = one_step("exp", {"input": noise(300, 400, planted=((77_777, math.inf),))})
    best = shrunk(case, lambda c: math.inf in values_of(c.tensors["input"]))
    assert best.case.tensors["input"] == Tensor((), "float32", (math.inf,))


def test_a_size_at_a_tile_edge_is_found():
    case = one_step("exp", {"input": noise(65537)})
    best = shrunk(case, lambda c: c.elements > 32 and c.elements % 32 == 1)
    assert best.case.elements == 33


def test_a_shape_argument_follows_its_tensor():
    case = one_step("layer_norm", {"input": noise(5, 7, 33)}, normalized_shape=(7, 33))
    best = shrunk(case, lambda c: c.tensors["input"].shape[-1] >= 3).case
    assert (best.tensors["input"].shape, best.step.kwargs) == ((3,), {"normalized_shape": (3,)})


@pytest.mark.parametrize("least_groups", [1, 2])
def test_grouped_channels_shrink_together(least_groups):
    tensors = {"input": noise(2, 510, 5, 4), "weight": noise(4, 255, 3, 1)}
    case = one_step("conv2d", tensors, groups=2, stride=(1, 2))
    best = shrunk(case, lambda c: c.step.kwargs.get("groups", 1) >= least_groups).case
    assert best.elements == least_groups
    assert "stride" not in best.step.kwargs


def test_steps_are_dropped():
    steps = (Step("exp", (Ref("a"),)), Step("abs", (Ref("b"),)), Step("relu", (Ref("input"),)))
    case = Case({name: noise(2) for name in ("a", "b", "input")}, steps)
    best = shrunk(case, lambda c: c.op == "relu" and c.steps[0].op == "exp").case
    assert ([step.op for step in best.steps], list(best.tensors)) == (
        ["exp", "relu"],
        ["a", "input"],
    )


@pytest.mark.parametrize(
    "below",
    [
        Failure("crash", ""),
        Failure("wrong_value", "", "inaccurate"),
        Failure("wrong_value", "", excess=1.5),
    ],
)
def test_it_keeps_the_kind_the_severity_and_a_margin(below):
    case = one_step("exp", {"input": noise(40)})
    assert shrunk(case, lambda c: WRONG if c.elements >= 9 else below).case.elements == 9


def test_it_does_not_slide_into_a_known_bug():
    def known(case):
        return case.elements == 1

    case = one_step("exp", {"input": noise(40)})
    best = shrunk(case, lambda c: known(c) or c.elements >= 9, off_limits=known)
    assert best.case.elements == 9


def test_the_budget_ends_the_search():
    runs = []
    best = shrunk(BIG_LOSS, lambda case: runs.append(case) or loss_bug(case), budget=5)
    assert len(runs) <= 5
    assert loss_bug(best.case)


def test_an_image_and_its_strided_gradient_shrink_together():
    tensors = {
        "grad_output": Tensor((1, 16, 16), "float32"),
        "input": Tensor((1, 32, 32), "float32"),
    }
    options = {"kernel_size": (3, 3), "stride": (2, 2), "padding": (1, 1), "dilation": (1, 1)}
    step = Step(
        "max_pool2d_with_indices_backward", tuple(map(Ref, tensors)), options | {"ceil_mode": False}
    )
    case = Case(tensors, (step,))
    start, trials = (
        Result(case, "failed", WRONG),
        trials_for(lambda c: c.step.kwargs == step.kwargs),
    )
    assert Shrinker(start, roles_of(case.op), trials).shrink().case.elements <= 4
