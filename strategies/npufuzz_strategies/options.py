"""Repeat a call with one option changed: a cache whose key leaves that option out then shows."""

from dataclasses import replace
from random import Random

from npufuzz_strategies import building
from npufuzz_strategies.case import Case, Step
from npufuzz_strategies.registry import catalogue


def with_another_option(case: Case, other: Step, random: Random) -> Case | None:
    """The same tensors, with one switch, mode or factor as another call of the op has it."""
    own = case.step.kwargs
    keys = [
        key
        for key in {**own, **other.kwargs}
        if own.get(key) != other.kwargs.get(key)
        and all(isinstance(each.get(key, 0.0), bool | str | float) for each in (own, other.kwargs))
    ]
    if not keys or case.step.variant != "functional":
        return None
    key = random.choice(keys)
    kwargs = {
        k: v for k, v in {**own, key: other.kwargs.get(key)}.items() if k != key or v is not None
    }
    changed = case.with_step(replace(case.step, kwargs=kwargs))
    return changed if _runs(changed) else None


def _runs(case: Case) -> bool:
    spec, tensors = catalogue()[case.op], building.views_of(case, building.host_buffers(case))
    args, kwargs = building.arguments(case.step, tensors)
    try:
        (spec.reference or spec.function)(*args, **kwargs)
    except Exception:
        return False
    return True
