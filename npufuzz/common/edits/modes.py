"""Take the mode out of a call, so that it computes the same in the plain way."""

from dataclasses import replace

from npufuzz.common.edits.tensors import retyped
from npufuzz_strategies.model.autocast import CAST_DTYPES, autocast_dtype
from npufuzz_strategies.model.case import Case


def without_mode(case: Case, index: int = -1) -> Case:
    """A repair then gives an `out=` tensor the result's dtype."""
    step, tensors = case.steps[index], dict(case.tensors)
    if dtype := autocast_dtype(step):
        cast = (n for n in step.operands() if n in tensors and tensors[n].dtype in CAST_DTYPES)
        tensors |= {name: retyped(tensors[name], dtype) for name in cast}
    if step.mode == "aliased_out":
        tensors[own := f"{step.out[0]}_out"] = tensors[step.out[0]]
        step = replace(step, out=(own,))
    return Case(tensors, case.steps).with_step(replace(step, mode=None), index)
