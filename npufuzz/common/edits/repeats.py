"""Change how often a case's call is repeated."""

from dataclasses import replace

from npufuzz_strategies.model.case import Case


def repeated(case: Case, repeats: int) -> Case:
    if case.step.repeats == repeats:
        return case
    return Case(case.tensors, (*case.steps[:-1], replace(case.step, repeats=repeats)))
