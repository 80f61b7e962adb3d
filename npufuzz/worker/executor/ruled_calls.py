"""Apply a profile's rules for calls to a case that the CPU has run."""

from collections.abc import Sequence
from typing import Any

from npufuzz.common.model.call_rules import CallRule, Operand, RuledCall, first_reason
from npufuzz.worker.execution.target import Job
from npufuzz_strategies.model.case import Ref, map_leaves
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import DTYPE_NAMES


def ruling(rules: Sequence[CallRule], job: Job) -> str | None:
    """The reason of the first rule that holds for one of its steps."""
    case = job.case
    if job.rejected or not any(step.op in rule.ops for step in case.steps for rule in rules):
        return None
    operands = {name: Operand(each.shape, each.dtype) for name, each in case.tensors.items()}
    private = any(map(is_private, case.formats))

    def described(leaf: Any) -> Any:
        return operands[leaf.name] if isinstance(leaf, Ref) else leaf

    for number, step in enumerate(case.steps):
        own = (e.tensor for e in job.expected if e.step == number and e.gradient_of is None)
        results = tuple(Operand(tuple(each.shape), DTYPE_NAMES[each.dtype]) for each in own)
        names = catalogue()[step.op].positional(len(step.args))
        given = {**dict(zip(names, step.args, strict=True)), **step.kwargs}
        arguments = {name: map_leaves(described, each) for name, each in given.items()}
        call = RuledCall(
            op=step.op, variant=step.variant, arguments=arguments, results=results, private=private
        )
        if reason := first_reason(rules, call):
            return reason
        operands.update(zip(step.results, results, strict=False))
    return None
