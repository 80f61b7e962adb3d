"""Cases and findings in words."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import get_args

from npufuzz.common.model.kernels import is_kernel
from npufuzz.common.model.literals import shortest
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.stored.records import Record
from npufuzz.common.text.conditions import describe
from npufuzz.common.text.sizes import power_text
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Argument, Case, Recipe, Ref, Step, Symbol, Tensor, Variant
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import formats_among
from npufuzz_strategies.model.huge import far_view_of
from npufuzz_strategies.model.layouts import Layout
from npufuzz_strategies.model.lifecycles.tables import framework_of, lines_of

_VALUES_SHOWN = 8
_VARIANTS = get_args(Variant)
_OVERWRITTEN = 'in the limits, set "overwritten": True for that argument, or for "upstream"'
_WHY_MINOR = {
    "slow": "only seen with a large input, so it may just be slow",
    "inaccurate": "a small inaccuracy",
    "special": "only seen with NaN or infinity",
    "range": "only seen near the dtype's limits",
}


def printable(text: str) -> str:
    """Text from a device or a file, without the characters that would control a terminal."""
    if text.isprintable():
        return text
    return "".join(
        char.encode("unicode_escape").decode()
        if unicodedata.category(char) in ("Cc", "Cf", "Cn", "Cs", "Zl", "Zp")
        else char
        for char in text
    )


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _huge_text(tensor: Tensor) -> str:
    if (mark := tensor.huge) is None:
        return ""
    if mark.how == "stride":
        return f"with strides [{', '.join(map(str, far_view_of(tensor).strides))}]"
    return {
        "offset": f"at offset {power_text(mark.past)}",
        "padded": f"after huge padding of {mark.fill} on axis {mark.axis}",
        "shifted": "shifted past the padding",
    }[mark.how]


def tensor_text(tensor: Tensor) -> str:
    layout, rank = Layout.of(tensor), len(tensor.shape)
    traits = [*layout.kinds(), tensor.format]
    if rank in (4, 5) and layout.order == (0, *range(2, rank), 1):
        traits[0] = "channels_last"
    traits += [
        tensor.device_dtype and f"as {tensor.device_dtype}",
        "on host" if tensor.host else "",
        "constant" if tensor.constant else "",
        _huge_text(tensor),
    ]
    sizes = (f"{size}{'?' * (axis in tensor.dynamic)}" for axis, size in enumerate(tensor.shape))
    return " ".join([f"{tensor.dtype}[{', '.join(sizes)}]", *filter(None, traits)])


def _calls_in_a_line(case: Case, runtime: str | None) -> list[str]:
    return ["; ".join(_step_text(case, step) for step in case.steps)]


def _actions_as_code(case: Case, runtime: str | None) -> list[str]:
    lines = lines_of(case, framework_of(case, runtime))
    return [each for line in lines for each in line.code.splitlines()]


_LINES = {"calls": _calls_in_a_line, "lifecycle": _actions_as_code}
_LABELS = {"calls": "call", "lifecycle": "steps"}


def call_lines(case: Case, runtime: str | None = None) -> list[str]:
    return _LINES[case.kind](case, runtime)


def call_text(case: Case, runtime: str | None = None) -> str:
    *earlier, last = map(str.strip, call_lines(case, runtime))
    return " ".join([*(line + ";" * (not line.endswith(":")) for line in earlier), last])


def _step_text(case: Case, step: Step) -> str:
    def text(argument: Argument) -> str:
        match argument:
            case Ref(name):
                return tensor_text(case.tensors[name]) if name in case.tensors else name
            case Symbol(name):
                return name
            case tuple():
                return f"[{', '.join(map(text, argument))}]"
        return repr(argument)

    arguments = [*map(text, step.args), *(f"{k}={text(v)}" for k, v in step.kwargs.items())]
    arguments += [f"out={n if n in step.operands() else text(Ref(n))}" for n in step.out]
    call = f"{step.op}{'_' * (step.variant == 'inplace')}({', '.join(arguments)})"
    if step.variant == "backward":
        call += f".backward({', '.join(text(Ref(name)) for name in step.companions())})"
    if step.mode in HALVES:
        call += f" under autocast to {HALVES[step.mode]}"
    call += ", and the second derivative" * (step.mode == "second_derivative")
    call += f", repeated {step.repeats:,} times" * bool(step.repeats)
    return f"{', '.join(step.results)} = {call}" if step.results else call


def values_text(case: Case) -> str:
    shown = []
    for name, tensor in case.tensors.items():
        only_written = name in case.step.out and name not in case.step.operands()
        if isinstance(tensor.values, Recipe) or not tensor.elements or only_written:
            continue
        values = shortest(tensor.values, tensor.dtype)
        if len(values) == 1:
            shown.append(f"{name} = {'all ' * (tensor.elements > 1)}{values[0]}")
        elif len(values) <= _VALUES_SHOWN:
            shown.append(f"{name} = {values}")
    return ", ".join(shown)


def kind_text(record: Record) -> str:
    text = record.kind.replace("_", " ")
    if record.failure.severity == "minor":
        why = _WHY_MINOR.get(record.label)
        text += f" (minor: {why})" if why else " (minor)"
    return text


def conditions_text(record: Record) -> str:
    if record.flaky_rate == 0:
        return "unknown: no rerun in a fresh worker failed like this, and no earlier case was found"
    if record.flaky_rate is not None:
        return f"unknown: it is flaky, and failed {record.flaky_rate:.0%} of its reruns"
    if record.conditions is None:
        return ""
    text = ", ".join(map(describe, record.conditions)) or "nothing special"
    return f"{text}; {record.nearest}" if record.nearest else text


def seen_with_text(record: Record) -> str:
    groups = [[n for n in group if n in record.seen_with] for group in (_VARIANTS, DTYPES)]
    groups.append(formats_among(record.seen_with))
    # If there is only one of each, the call already shows them.
    return "; ".join(", ".join(g) for g in groups if g) if max(map(len, groups)) > 1 else ""


def listed(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def other_ops(case: Case, record: Record) -> list[str]:
    return sorted({occurrence.op for occurrence in record.also} - {case.op})


def facts(case: Case, record: Record) -> list[tuple[str, str]]:
    """A finding as labels and texts. A text without a label goes on from the one before."""
    first, *later = call_lines(case, record.runtime)
    rows = [
        (_LABELS[case.kind], first),
        *(("", line) for line in later),
        ("with", values_text(case)),
        ("result", record.detail),
        ("needs", conditions_text(record)),
        ("if meant", _OVERWRITTEN * (is_kernel(case.op) and record.kind == "input_changed")),
        ("only on", record.only_on and f"{record.only_on}; it passes on other cards"),
        ("seen with", seen_with_text(record)),
        ("also in", listed(other_ops(case, record))),
    ]
    return [(label, text) for label, text in rows if text]


def environment(seen: Record | TargetInfo) -> list[tuple[str, str]]:
    rows = [
        ("device", seen.device),
        ("versions", ", ".join(map(" ".join, seen.versions.items()))),
        ("settings", ", ".join(map("=".join, seen.settings.items()))),
        ("faults", ", ".join(seen.faults)),
    ]
    return [(label, text) for label, text in rows if text]


def aligned(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:<10}{printable(text)}" for label, text in rows)
