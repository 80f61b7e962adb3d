"""A trigger condition in words."""

import math
import sys
from collections.abc import Mapping, Sequence

from npufuzz.common.model.conditions import ANY, PARTICULAR, Axis, Condition
from npufuzz.common.model.value_classes import DATA_CLASSES, INDEX_CLASSES
from npufuzz.common.text.sizes import power_text
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.dtypes import COMPLEX, INTEGERS
from npufuzz_strategies.model.formats import FORMATS, is_private
from npufuzz_strategies.model.layouts import NOT_CONTIGUOUS

_PLAIN_DIGITS = 2.0**16
_MODES: dict[object, str] = {
    "autocast_float16": "autocast to float16",
    "autocast_bfloat16": "autocast to bfloat16",
    "second_derivative": "a second derivative",
    "cast_out": "out= of another dtype",
    "aliased_out": "an input as out=",
}


def describe(condition: Condition) -> str:
    subject = "an input" if condition.subject == ANY else condition.subject
    either = " or ".join(map(str, condition.values))
    match condition.feature:
        case "variant":
            return {"inplace": "in place", "out": "out="}.get(either, either)
        case "call_mode":
            every = set(HALVES) <= set(condition.values)
            return "autocast" if every else " or ".join(_MODES[str(x)] for x in condition.values)
        case "dtype":
            return f"{subject} in " * (condition.subject != ANY) + _dtypes(condition)
        case "without":
            words = {"inplace": "in place", "out": "out=", "offset": "at an offset"}
            absent = " or ".join(words.get(str(each), str(each)) for each in condition.values)
            return f"{subject} " * (condition.subject != ANY) + f"not {absent}"
        case "action":
            return either
        case "mixed_dtypes":
            return "operands of different dtypes"
        case "format":
            every = set(filter(is_private, FORMATS)) <= set(condition.values)
            return f"{subject} in {'any private format' if every else either}"
        case "layout":
            kinds = _grouped(
                condition, {"non-contiguous": NOT_CONTIGUOUS, "at an offset": ["offset"]}
            )
            return f"{subject} {kinds}"
        case "host":
            return f"{subject} on the host"
        case "constant":
            return f"{subject} constant"
        case "dynamic":
            return "a dynamic size"
        case "view_write":
            return "an earlier write through a view"
        case "fed":
            return f"the result of {' and '.join(map(str, condition.values))}"
        case "option":
            more = f" or {len(condition.values) - 2} more" * (len(condition.values) > 3)
            return f"{subject}={' or '.join(map(str, condition.values[: 2 if more else 3]))}{more}"
        case "layer":
            return f"a layer that is {either}"
        case "device_dtype":
            return f"{subject} as {either}"
        case "argument":
            return f"{subject}=0" if either == "zero" else f"{subject} {either or 'given'}"
        case "scalar":
            operand = "an operand" if condition.subject == ANY else subject
            return f"a Python {either or 'number'} as {operand}"
        case "mode":
            return f"{subject}=" + " or ".join(map(repr, condition.values))
        case "among":
            return f"{subject} among the indices"
        case "index":
            return INDEX_CLASSES[either].words
        case "values":
            return _value_classes(condition) + f" in {subject}" * (condition.subject != ANY)
        case "magnitude":
            low, high = condition.bounds
            if high == sys.float_info.max:
                return f"a magnitude above {_number(low)}"
            return (
                f"a magnitude {f'between {_number(low)} and' if low else 'below'} {_number(high)}"
            )
        case "between":
            low, high = condition.bounds
            if max(-low, high) == sys.float_info.max:
                return (
                    f"a value above {_number(low)}"
                    if high > 0
                    else f"a value below {_number(high)}"
                )
            return f"a value between {_number(low)} and {_number(high)}"
        case "size" | "tile" | "remainder":
            return f"{_sizes(condition)} {_place(condition.axis)} {subject}"
        case "elements":
            return f"{either} or more elements in {subject}"
        case "huge":
            past = f"{power_text(int(condition.otherwise or 0))} elements"
            return {
                "offset": f"{subject} at an offset of {past}",
                "stride": f"{subject} with a stride that reaches {past}",
                "padded": f"a tensor of more than {past}",
            }[either]
        case "repeat":
            return "an earlier call of the same signature"
        case "after":
            return f"an earlier {' and '.join(map(str, condition.values))}"
        case "kernel":
            return f"a call of {either}"
        case "unit":
            return "a size of 1" + f" in {subject}" * (condition.subject != ANY)
        case "empty":
            return f"{subject} empty"
        case "rank":
            most = math.inf if condition.otherwise is None else int(condition.otherwise) - 1
            if not condition.least and 0 < most < math.inf:
                return f"{subject} of rank {most} or less"
            more = " or more" if most == math.inf else f" to {most}" * (most > condition.least)
            return f"{subject} of rank {either}{more}"


def _grouped(condition: Condition, groups: Mapping[str, Sequence[str]]) -> str:
    """Its settings, with one word for each group that is there whole."""
    words = {str(each): str(each) for each in condition.values}
    for word, members in groups.items():
        if set(members) <= words.keys():
            words |= dict.fromkeys(members, word)
    return " or ".join(dict.fromkeys(words.values()))


def _dtypes(condition: Condition) -> str:
    halves = ("float16", "bfloat16")
    groups = {"half precision": halves, "an integer dtype": INTEGERS, "a complex dtype": COMPLEX}
    return _grouped(condition, groups)


def _value_classes(condition: Condition) -> str:
    if condition.first == PARTICULAR:
        return "these values"
    if {"nan", "inf"} == set(condition.values):
        return "a value that is not finite"
    return " or ".join(DATA_CLASSES[str(name)].words for name in condition.values)


def _number(value: float) -> str:
    fraction, exponent = math.frexp(abs(value))
    if fraction == 0.5 and not 1 / 8 <= abs(value) <= _PLAIN_DIGITS:
        return f"{'-' * (value < 0)}2^{exponent - 1}"
    return f"{value:g}"


def _place(axis: Axis) -> str:
    words = {None: "in", "dim": "along dim in", -1: "in the last axis of"}
    return words.get(axis, f"in axis {axis} of")


def _sizes(condition: Condition) -> str:
    least, block = condition.least, condition.block
    if condition.feature == "remainder":
        return f"a size {f'of {least} or more ' * (least > 1)}that is not a multiple of {block}"
    if condition.feature == "tile":
        if condition.otherwise is None:
            return f"a size of {least}"
        if least == block:
            return f"a size that is a multiple of {block}"
        return f"a size of {least}, {least + block}, {least + 2 * block} and so on"
    if condition.otherwise is None:
        return f"a size of {least} or more"
    most = int(condition.otherwise) - 1
    return f"a size of {least}" + f" to {most}" * (most > least)
