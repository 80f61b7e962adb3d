"""Sort what the jobs left into cases, acceptances and reports."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from npufuzz.corpus import acceptances
from npufuzz.corpus.acceptances import Acceptance
from npufuzz.corpus.case_file import CaseFile, DamagedFile, read_case_file
from npufuzz.errors import UsageError
from npufuzz.merge.reports import Report, read_report


@dataclass
class Sources:
    files: list[CaseFile] = field(default_factory=list)
    acceptances: list[Acceptance] = field(default_factory=list)
    reports: dict[Path, Report] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def read_sources(named: Iterable[Path], but: Path | None) -> Sources:
    """`but` is the report to be written, which an earlier merge may have left among them."""
    paths: list[Path] = []
    for path in named:
        if not path.exists():
            raise UsageError(f"there is no file or folder {path}")
        inside = [*path.rglob("*.json"), *path.rglob(acceptances.FILE_NAME)]
        inside = [each for each in sorted(inside) if not each.name.startswith(".")]
        paths += [each for each in inside if not but or each.resolve() != but.resolve()]
        paths += [path] * path.is_file()
    sources, seen = Sources(), set[bytes]()
    for path in paths:
        try:
            # A report that is named twice, or was copied, must not count twice.
            if (digest := hashlib.sha256(content := path.read_bytes()).digest()) not in seen:
                seen.add(digest)
                _read(path, content, sources)
        except OSError as error:
            sources.problems.append(f"{path}: {error.strerror}")
        except DamagedFile as error:
            sources.problems.append(str(error))
    return sources


def _read(path: Path, content: bytes, sources: Sources) -> None:
    if path.name == acceptances.FILE_NAME:
        sources.acceptances += acceptances.read_acceptances(path.parent)
        return
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DamagedFile(path, f"not valid JSON: {error}") from None
    if isinstance(document, dict) and "by_target" in document:
        sources.reports[path] = read_report(path, document)
    else:
        sources.files.append(read_case_file(path))
