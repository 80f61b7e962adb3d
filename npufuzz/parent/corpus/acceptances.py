"""The failures that a team knows of and accepts: `accepted.toml` in the corpus."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated

import tomlkit
from pydantic import StringConstraints

from npufuzz.common.model.results import Failure, Kind, Severity
from npufuzz.common.model.runtimes import key_of
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.stored.base import Stored
from npufuzz.common.stored.records import Record
from npufuzz.parent.corpus.files import (
    DamagedFile,
    changing,
    check_version,
    files_called,
    read_text,
    reading,
    write_atomically,
)

FILE_NAME = "accepted.toml"
FORMAT_VERSION = 1
_NEW_FILE = f"""\
# Known failures. `npufuzz accept` adds entries, and you may edit or delete them.
# To narrow one, add patterns: device = "Ascend910B*", versions = {{ cann = "8.1.*" }}.
format_version = {FORMAT_VERSION}
"""

_Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]


class Acceptance(Stored):
    id: _Word
    op: str | None = None
    """Only for the reader."""
    target: _Word
    kind: Kind | None = None
    severity: Severity = "major"
    """The worst that is accepted."""
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    device: str = "*"
    versions: dict[str, str] = {}

    def names(self, ids: Collection[str], target: str) -> bool:
        return key_of(self.target) == target and any(i.startswith(self.id) for i in ids)

    @property
    def scope(self) -> str:
        limits = {"target": self.target, "device": self.device, **self.versions}
        limits |= {"kind": self.kind or "*", "severity": self.severity}
        wide = (("severity", "major"), ("device", "*"), ("kind", "*"))
        return ", ".join(
            f"{key} {text!r}" for key, text in limits.items() if (key, text) not in wide
        )

    @property
    def identity(self) -> str:
        """What it accepts, without the words for the reader."""
        return self.model_dump_json(exclude={"op", "reason"})

    def applies_on(self, device: str, versions: Mapping[str, str]) -> bool:
        return fnmatchcase(device, self.device) and all(
            fnmatchcase(versions.get(name, ""), pattern) for name, pattern in self.versions.items()
        )

    def covers(self, failure: Failure, accepted_as: tuple[Kind, Severity] | None = None) -> bool:
        ways = filter(None, [(failure.kind, failure.severity), accepted_as])
        return any(self.kind in (None, kind) and self.severity in ("major", s) for kind, s in ways)


class Acceptances(list[Acceptance]):
    """Indexed by ID at the first look-up, since a corpus may have thousands."""

    @cached_property
    def _by_id(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, entry in enumerate(self):
            places[entry.id].append(place)
        return places

    def of(self, ids: Iterable[str]) -> list[Acceptance]:
        starts = {each[:end] for each in ids for end in range(1, len(each) + 1)} if self else ()
        return [self[n] for n in sorted(n for each in starts for n in self._by_id.get(each, ()))]

    def on(self, ids: Sequence[str], key: str, seen: TargetInfo | Record) -> list[Acceptance]:
        """Those for this target, on this chip and with these versions."""
        entries = (each for each in self.of(ids) if each.names(ids, key))
        return [each for each in entries if each.applies_on(seen.device, seen.versions)]


class _Document(Stored):
    format_version: int = FORMAT_VERSION
    accepted: list[Acceptance] = []


def _read(path: Path) -> tuple[tomlkit.TOMLDocument, list[Acceptance]]:
    text = read_text(path) if path.exists() else _NEW_FILE
    with reading(path):
        # A new entry must start on a line of its own.
        document = tomlkit.parse(text.removesuffix("\n") + "\n")
        check_version(path, document.unwrap().get("format_version", 1), FORMAT_VERSION)
        return document, _Document.model_validate(document.unwrap()).accepted


def acceptances_in(path: Path) -> list[Acceptance]:
    return _read(path)[1]


def read_acceptances(folder: Path) -> Acceptances:
    paths = files_called(FILE_NAME, folder)
    return Acceptances(entry for path in paths for entry in acceptances_in(path))


def readable_acceptances(folder: Path, problems: list[str]) -> Acceptances:
    """For a command that only shows them, and so can go on without."""
    try:
        return read_acceptances(folder)
    except DamagedFile as error:
        problems.append(f"{error} (so nothing is shown as accepted)")
        return Acceptances()


def acceptances_file(folder: Path) -> Path:
    """The one to which entries are added."""
    return next(iter(files_called(FILE_NAME, folder)), folder / FILE_NAME)


def add_acceptances(folder: Path, new: Iterable[Acceptance]) -> None:
    """Add entries, or reword the ones that exist. People's comments and order are kept."""
    with changing(folder):
        document, existing = _read(path := acceptances_file(folder))
        tables = document.setdefault("accepted", tomlkit.aot())
        places = {old.identity: place for place, old in reversed([*enumerate(existing)])}
        for entry in new:
            if entry.identity in places:
                tables[places[entry.identity]]["reason"] = entry.reason
            else:
                tables.append(entry.model_dump(exclude_defaults=True))
        write_atomically(path, tomlkit.dumps(document))
