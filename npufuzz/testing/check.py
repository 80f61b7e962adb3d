"""Check one case from within a test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npufuzz_strategies.model.case import Case

PYTEST_FLAGS: dict[str, Any] = {}
"""What the pytest plugin was told on its command line."""


def flags_with(
    target: str | None, options: Mapping[str, object] | None, imports: Sequence[str]
) -> dict[str, Any]:
    """pytest's, and what a call has in their place."""
    flags = dict(PYTEST_FLAGS)
    if target is not None and [target] != flags.get("target"):
        flags |= {"target": [target], "target_option": None}
        flags["fault"] = flags.get("fault") if target == "sim" else None
    settings = (f"{key}={value}" for key, value in (options or {}).items())
    flags["target_option"] = [*(flags.get("target_option") or ()), *settings]
    flags["imports"] = [*(flags.get("imports") or ()), *imports]
    return flags


def check_case(
    case: "Case",
    *,
    target: str | None = None,
    options: Mapping[str, object] | None = None,
    imports: Sequence[str] = (),
) -> None:
    """Run the case on the CPU and on the target, and raise AssertionError if they disagree.

    A case that does not run on the target, or that shows an accepted bug, is rejected in a
    Hypothesis test and skips any other. What is not given comes from pytest's options and the
    settings file.
    """
    __tracebackhide__ = True
    from unittest import SkipTest

    import hypothesis

    from npufuzz.parent.corpus.case_file import CaseFile
    from npufuzz.testing.open_target import Setup
    from npufuzz_strategies.model.case import Case

    if not isinstance(case, Case):
        raise TypeError(
            f"check_case takes a Case, such as cases() draws, not {type(case).__name__}"
        )
    setup, reasons = Setup.of(flags_with(target, options, imports), Path.cwd()), []
    for each in setup.targets:
        verdict = setup.open_target(each).check(case)
        if verdict.report and not verdict.excuse:
            saved = "".join(line.strip() for line in CaseFile(case).text().splitlines())
            raise AssertionError(f"{verdict.report}\n  as a file {saved}")
        if verdict.result.outcome not in ("passed", "waived"):
            reasons.append(verdict.excuse or f"{verdict.result.outcome}: {verdict.result.reason}")
    if len(reasons) == len(setup.targets):
        if hypothesis.currently_in_test_context():
            hypothesis.event(reasons[0])
            hypothesis.reject()
        raise SkipTest(reasons[0])
