"""What the reports say of an audit, in words and as JSON."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

from npufuzz.common.text.audit import call_place_text, kernel_text, place_text, source_text
from npufuzz.common.text.wording import counted, listed
from npufuzz.parent.summary.audit import Audit, Layer, Mark, Place
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import Summary

MARKS = {"NaN": "NaN", "infinity": "infinity", "overflow": "half-precision overflow"}


def origin_facts(finding: Finding) -> list[tuple[str, str]]:
    if (origin := finding.origin) is None:
        return []
    others = [each for each in origin.modules if each != origin.place.site.module]
    values = f"{counted(finding.user_values, 'value')} of your weights or data, which it needs"
    rows = [
        ("where", call_place_text(*origin.place)),
        ("source", source_text(origin.place.site)),
        ("and in", listed(others, 3)),
        ("holds", values * bool(finding.user_values)),
    ]
    return [(label, text) for label, text in rows if text]


def coverage_lines(audit: Audit) -> list[str]:
    calls, steps = counted(audit.calls, "op call"), counted(audit.steps, "step")
    lines = [f"{audit.script}: {calls} on the device in {steps}; {counted(audit.checks, 'check')}"]
    if audit.never_sampled:
        calls = counted(audit.never_sampled, "call")
        lines.append(f"{calls} had sizes that there was no time for: --every-call checks them")
    by_reason: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (kernel, reason), count in audit.unchecked.items():
        by_reason[reason][kernel_text(kernel)] += count
    for reason, counts in sorted(by_reason.items()):
        names = ", ".join(f"{name} ×{count:,}" for name, count in counts.most_common())
        lines.append(f"could not be checked ({reason}): {names}")
    return lines


def is_clean(summary: Summary) -> bool:
    wrong = any(each.tally.totals["failed"] for each in summary.targets)
    return summary.audit is not None and summary.audit.checks > 0 and not wrong


def steepest(layers: list[Layer]) -> Layer | None:
    """Where the device's distance rises most above any before it."""
    highest, rises = 0.0, []
    for before, layer in pairwise(layers):
        highest = max(highest, before.distance.device)
        rises.append((layer.distance.device - highest, layer))
    rise, layer = max(rises, key=lambda each: each[0], default=(0, layers[0]))
    return layer if rise > 0 else None


def error_lines(audit: Audit) -> list[str]:
    lines = []
    if layers := audit.layers:
        shown = [("at its end", layers[-1]), ("where it grows most", steepest(layers))]
        lines.append(f"distance from float64 in the forward pass of step {layers[0].place.step}")
        lines += [
            f"  {label}: device {at.distance.device:.2g}, CPU {at.distance.cpu:.2g}, "
            f"after {kernel_text(at.place.kernel)} in {at.place.site.module}"
            for label, at in shown
            if at is not None
        ]
    return lines + [mark_text(each) for each in audit.marks]


def mark_text(mark: Mark) -> str:
    return f"first {MARKS[mark.kind]}: {place_text(*mark.place)}"


def place_document(place: Place) -> dict[str, Any]:
    return {"kernel": place.kernel, **place.site._asdict(), "step": place.step}


def origin_document(finding: Finding) -> dict[str, Any]:
    """A finding that only a probe has met has the same keys."""
    held = {"user_values": finding.user_values}
    if (origin := finding.origin) is None:
        keys = ("kernel", "module", "source", "library_source", "phase", "step")
        return {**dict.fromkeys(keys), "modules": [], **held}
    return {**place_document(origin.place), "modules": list(origin.modules), **held}


def audit_document(audit: Audit) -> dict[str, Any]:
    return {
        "script": audit.script,
        "exit_status": audit.status,
        "steps": audit.steps,
        "calls": audit.calls,
        "checks": audit.checks,
        "never_sampled": audit.never_sampled,
        "unchecked": [
            {"kernel": kernel, "reason": reason, "calls": count}
            for (kernel, reason), count in audit.unchecked.most_common()
        ],
        "layers": [place_document(each.place) | each.distance._asdict() for each in audit.layers],
        "non_finite": [{"kind": each.kind, **place_document(each.place)} for each in audit.marks],
        "last_op": audit.last_op and place_document(audit.last_op),
    }
