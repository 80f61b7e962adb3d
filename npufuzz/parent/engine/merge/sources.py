"""Sort what the jobs left into cases, acceptances and reports."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npufuzz.common.model.errors import UsageError
from npufuzz.parent.corpus import acceptances, last_seen
from npufuzz.parent.corpus.acceptances import Acceptance
from npufuzz.parent.corpus.case_file import CaseFile, read_case_file
from npufuzz.parent.corpus.files import DamagedFile, check_version, read_json, reading
from npufuzz.parent.corpus.store import files_under
from npufuzz.parent.engine.merge.reports import findings_in
from npufuzz.parent.importers.json_report import Report, is_report
from npufuzz.parent.summary.run import SCHEMA_VERSION


@dataclass
class Sources:
    files: list[CaseFile] = field(default_factory=list)
    acceptances: list[Acceptance] = field(default_factory=list)
    dates: list[last_seen.Entry] = field(default_factory=list)
    reports: dict[Path, Report] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def read_sources(named: Sequence[Path]) -> Sources:
    paths: list[Path] = []
    for path in named:
        if not path.exists():
            raise UsageError(f"there is no file or folder {path}")
        paths += files_under(path, "*.json", acceptances.FILE_NAME, last_seen.FILE_NAME)
        paths += [path] * path.is_file()
    sources, seen = Sources(), set[bytes]()
    for path in paths:
        try:
            with reading(path):
                digest = hashlib.sha256(path.read_bytes()).digest()
            # A report that is named twice, or was copied, must not count twice.
            if digest not in seen:
                seen.add(digest)
                _read(path, sources, named=path in named)
        except DamagedFile as error:
            sources.problems.append(str(error))
    return sources


def _read(path: Path, sources: Sources, *, named: bool) -> None:
    if path.name.lower() == acceptances.FILE_NAME:
        sources.acceptances += acceptances.acceptances_in(path)
    elif path.name.lower() == last_seen.FILE_NAME:
        sources.dates += last_seen.entries_in(path)
    elif not is_report(document := read_json(path)):
        sources.files.append(read_case_file(path))
    # The report of an earlier merge already includes the other reports in its folder.
    elif named or "duplicates" not in document:
        check_version(path, document.get("schema_version"), SCHEMA_VERSION)
        with reading(path):
            report = Report.model_validate(document)
            findings_in(report)  # Raises if one of its cases is malformed.
        sources.reports[path] = report
