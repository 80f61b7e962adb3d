"""Read an earlier run's JSON report as a baseline."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.stored import ledger
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.corpus.files import DamagedFile, check_version, read_json, reading
from npufuzz.parent.importers.json_report import Report, is_report
from npufuzz_strategies.model.case import Case

_HOW = "a baseline is what `--json` wrote for `fuzz`, `smoke`, `kernel` or `check`"


class Baseline:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not is_report(document := read_json(path)):
            raise DamagedFile(path, f"not a report: {_HOW}")
        with reading(path):
            self._report = Report.model_validate(document)
        self.seed, self.targets = self._report.seed, self._report.by_target
        ledgers = [each.ledger for each in self.targets.values() if each.ledger is not None]
        if not any(each.cases for each in ledgers):
            raise DamagedFile(path, f"it lists no cases to rerun: {_HOW}")
        for each in ledgers:
            check_version(path, each.format_version, ledger.FORMAT_VERSION)

    def counterpart(self, target: str) -> str:
        """The old target to compare with. If there is only one, its name may differ."""
        if target in self.targets:
            return target
        if len(self.targets) > 1:
            raise UsageError(
                f"{self.path} has no run on {target}, only on {', '.join(self.targets)}"
            )
        return next(iter(self.targets))

    def settings_on(self, target: TargetInfo) -> Mapping[str, str]:
        return self.targets[self.counterpart(target.name)].settings

    def findings(self, target: str, key: str) -> list[CaseFile]:
        """As if they had been stored under the key."""
        own = (each for each in self._report.findings if each.target == target)
        with reading(self.path):
            return [CaseFile(each.case.decode(), {key: each.record}) for each in own]

    def batches(self, target: str) -> Iterator[list[tuple[Case, ledger.Entry]]]:
        own = self.targets[target].ledger
        with reading(self.path, "its ledger is damaged: "):
            for batch in ledger.batches_of(own.packed) if own else ():
                yield [(entry.decoded(), entry) for entry in batch]
