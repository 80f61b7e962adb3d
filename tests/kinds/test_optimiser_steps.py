"""Several iterations of torch.optim over long lists of tensors."""

import itertools
import math
from dataclasses import replace

import pytest

from npufuzz.common.model.profile import Profile
from npufuzz.worker.execution.target import Observation
from npufuzz.worker.oracle.judge import Judgement
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.generate.streams import batch_cases
from npufuzz_strategies.spec.search_space import SearchSpace
from tests.kinds.printing import printed_on_sim
from tests.kinds.support import found_and_replayed
from tests.support import needs_sim


def drawn(op, count):
    return itertools.islice(batch_cases(0, op, 0, SearchSpace(max_elements=256)), count)


@needs_sim
def test_an_empty_tensor_in_the_last_slot_of_a_launch_is_found(cli):
    fault = "adam_empty_in_last_slot"
    options = "--op adamw_steps --max-cases 48"
    finding, case = found_and_replayed(cli, fault, options)
    (step,) = case["steps"]
    sizes = [math.prod(case["tensors"][each["tensor"]]["shape"]) for each in step["args"][0]]
    assert (finding["kind"], step["kwargs"]["fused"]) == ("wrong_value", True)
    assert len(sizes) in (31, 37)
    assert sizes[-2] == 0 < sizes[-1]


@needs_sim
def test_state_carries_over_in_each_tensor_of_a_long_list(cli):
    script = """
from npufuzz_strategies.ops.optimiser_steps import adam_steps, sgd_steps
ones = [torch.ones(0 if place == 35 else 20, dtype=torch.bfloat16).npu() for place in range(40)]
for way in ({}, {"foreach": True}, {"fused": True}):
    options = {"iterations": 2, "lr": 0.5, **way}
    results = sgd_steps(ones, ones, momentum=0.25, **options)
    results += adam_steps(ones, ones, betas=(0.0, 0.0), **options)
    print(*(each.cpu().unique().item() for each in results))
"""
    # The gradients are 2 and then -1. So the momentum is 2 and then -0.5, and Adam steps back.
    assert printed_on_sim(script) == [0.25, -0.5, 1, -1, 1] * 3


@pytest.mark.parametrize("op", ["sgd_steps", "adam_steps", "adamw_steps", "adagrad_steps"])
def test_a_fused_kernel_passes_for_separate_ones_and_a_lost_iteration_does_not(op):
    def failure(reference, **changes):
        step = replace(reference.case.step, kwargs={**reference.case.step.kwargs, **changes})
        outputs = Reference(reference.case.with_step(step)).outputs
        return Judgement(reference, Observation(outputs, {}, {}), Profile()).failure

    cases = [each for each in drawn(op, 40) if "fused" not in each.step.kwargs and each.elements]
    # The CPU's fused SGD is wrong in half precision.
    cases = [c for c in cases if op != "sgd_steps" or "16" not in c.tensors["input0"].dtype]
    assert len(cases) >= 4
    for case in cases:
        assert failure(Reference(case), foreach=False, fused=True) is None
    shortest = Reference(min(cases, key=lambda case: len(case.tensors)))
    assert failure(shortest, iterations=shortest.case.step.kwargs["iterations"] + 1)
