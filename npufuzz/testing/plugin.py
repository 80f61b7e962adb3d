"""The pytest plugin: each case of the corpus is a test.

pytest loads it for every project on the machine, so it imports little until a JSON file is met.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from npufuzz.common.model.errors import UsageError
from npufuzz.testing.check import PYTEST_FLAGS

if TYPE_CHECKING:
    from npufuzz.parent.corpus.case_file import CaseFile
    from npufuzz.testing.open_target import OpenTarget, Setup

_REPEATED = {
    "target": ("target", "NAME"),
    "target_option": ("target-option", "KEY=VALUE"),
    "fault": ("fault", "NAME"),
    "imports": ("import", "MODULE"),
}
_PATHS = {"corpus": "DIR", "config": "FILE"}
_SETUP = pytest.StashKey["Setup"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npufuzz", "npufuzz (as for `npufuzz replay`)")
    for name, (flag, metavar) in _REPEATED.items():
        group.addoption(
            f"--npufuzz-{flag}", dest=f"npufuzz_{name}", action="append", metavar=metavar
        )
    for name, metavar in _PATHS.items():
        group.addoption(f"--npufuzz-{name}", type=lambda p: Path(p).resolve(), metavar=metavar)
    group.addoption("--npufuzz-invalid-inputs", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "npufuzz: a case of npufuzz's corpus")
    names = (*_REPEATED, *_PATHS, "invalid_inputs")
    outer = dict(PYTEST_FLAGS)
    PYTEST_FLAGS.update({name: config.getoption(f"npufuzz_{name}") for name in names})
    config.add_cleanup(lambda: PYTEST_FLAGS.update(outer))


def _setup(config: pytest.Config) -> "Setup":
    from npufuzz.testing.open_target import Setup

    if _SETUP not in config.stash:
        try:
            config.stash[_SETUP] = Setup.of(PYTEST_FLAGS, config.invocation_params.dir)
        except UsageError as error:
            pytest.exit(f"npufuzz: {error}", pytest.ExitCode.USAGE_ERROR)
    return config.stash[_SETUP]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> "CaseCollector | None":
    if file_path.suffix.lower() != ".json" or file_path.name.startswith("."):
        return None
    # A folder named `corpus` may hold other JSON. A damaged case is known by its file's name.
    named = re.search(r"-[0-9a-f]{12}$", file_path.stem.lower())
    with file_path.open("rb") as file:
        if not (named or b'"format_version"' in file.read(1 << 16)):
            return None
    asked_for = named and any(map(parent.session.isinitpath, (file_path, file_path.parent)))
    if not (asked_for or file_path.resolve().is_relative_to(_setup(parent.config).corpus)):
        return None
    return CaseCollector.from_parent(parent, path=file_path)


class CaseCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from npufuzz.common.model.kernels import is_among, is_kernel
        from npufuzz.parent.corpus.case_file import read_case_file

        try:
            file = read_case_file(self.path)
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        setup = _setup(self.config)
        # Without its file, a kernel's case is left to the `check_kernel` that found it.
        for each in (
            t
            for t in setup.targets
            if not is_kernel(file.case.op) or is_among(file.case.op, t.target.imports)
        ):
            target = setup.open_target(each)
            yield CaseItem.from_parent(self, name=each.target.name, file=file, open_target=target)


class CaseItem(pytest.Item):
    def __init__(self, *, file: "CaseFile", open_target: "OpenTarget", **node: Any) -> None:
        super().__init__(**node)
        self._file, self._open_target = file, open_target
        self.add_marker("npufuzz")

    def runtest(self) -> None:
        from npufuzz.common.text.wording import printable

        try:
            verdict = self._open_target.replay(self._file)
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not verdict.result.compared:
            pytest.skip(printable(f"{self._file.case.op}: {verdict.result.reason}"))
        # Whether an acceptance holds depends on the device, and on how the case fails.
        if verdict.excuse:
            self.add_marker(pytest.mark.xfail(reason=printable(verdict.excuse)))
        if verdict.report:
            pytest.fail(verdict.report, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self._file.case.op} {self._file.id} on {self.name}"


def _open_targets() -> list["OpenTarget"]:
    loaded = sys.modules.get("npufuzz.testing.open_target")
    return [each for each in loaded.open_targets() if each.title] if loaded else []


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for target in _open_targets():
        from npufuzz.common.text.wording import printable

        terminalreporter.line(f"npufuzz: cases compared on {target.title}: {target.compared}")
        for tolerance in target.tolerances:
            terminalreporter.line(f"npufuzz: tolerance for {printable(str(tolerance))}")


def pytest_sessionfinish(session: pytest.Session) -> None:
    """The run must not pass if a target has declined every case."""
    if session.exitstatus == pytest.ExitCode.OK and any(not t.compared for t in _open_targets()):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
