"""One case file: the case, its former IDs, and what each target did with it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from npufuzz.common.stored.base import Stored
from npufuzz.common.stored.case_format import StoredCase, case_id, encode, stored
from npufuzz.common.stored.records import Record
from npufuzz.parent.corpus.files import DamagedFile, check_version, read_json, reading
from npufuzz_strategies.model.case import Case

FORMAT_VERSION = 5
_FEATURES_SINCE_4 = ("call_mode", "view_write")
_KINDS_SINCE_4 = ("unrepeatable", "memory_leak", "out_of_memory")
_LINE_WIDTH = 100


def version_for(case: Case, records: Collection[Record] = ()) -> int:
    """The oldest that can hold them, so that earlier releases still open most files."""
    others = [each for record in records for each in record.also]
    cases = [stored(case), *(each.case for each in others if each.case)]
    conditions = [each for record in records for each in record.conditions or ()]
    conditions += [each for other in others for each in other.conditions]
    kinds = (kind for record in records for kind in (record.kind, *(record.accepted_as or ())))
    if (
        any(step.mode or step.repeats for each in cases for step in each.steps)
        or any(each.feature in _FEATURES_SINCE_4 for each in conditions)
        or any(kind in _KINDS_SINCE_4 for kind in kinds)
    ):
        return 5
    huge = any(tensor.huge for each in cases for tensor in each.tensors.values())
    newer = any(each.widened or each.kernel or each.accepted_as or each.also for each in records)
    return 4 if huge or newer else 3


@dataclass(frozen=True)
class CaseFile:
    case: Case
    seen: Mapping[str, Record] = field(default_factory=dict)
    former_ids: tuple[str, ...] = ()
    path: Path | None = None
    edited: bool = field(default=False, compare=False)
    """Someone changed the case after `seen` was written."""

    @cached_property
    def id(self) -> str:
        return case_id(self.case)

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id, *self.former_ids)

    def text(self) -> str:
        document = {
            "format_version": version_for(self.case, self.seen.values()),
            "id": self.id,
            "former_ids": list(self.former_ids),
            "case": encode(self.case),
            "seen": {target: record.document() for target, record in self.seen.items()},
        }
        return _readable({key: value for key, value in document.items() if value}) + "\n"


class _Document(Stored):
    format_version: int
    id: str | None = None
    former_ids: tuple[str, ...] = ()
    case: StoredCase
    seen: dict[str, Record] = {}


def read_case_file(path: Path) -> CaseFile:
    data = read_json(path)
    if not isinstance(data, dict) or "format_version" not in data:
        raise DamagedFile(path, "not a case file: it has no format_version")
    check_version(path, data["format_version"], FORMAT_VERSION)
    with reading(path):
        document = _Document.model_validate(data)
        case = document.case.decode()
        for occurrence in (each for record in document.seen.values() for each in record.also):
            if occurrence.case is not None:
                occurrence.case.decode()
    # A case that someone edited has a new ID, but the old ID in its file still finds it.
    known_as = dict.fromkeys([*document.former_ids, document.id])
    own = case_id(case)
    former = tuple(i for i in known_as if i and i != own)
    return CaseFile(case, document.seen, former, path, edited=document.id not in (None, own))


def _readable(value: Any, indent: str = "") -> str:
    """JSON in which whatever fits on a line stays on one, such as a shape or a list of values."""
    flat = json.dumps(value)
    nested = isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(item, dict) for item in value)
    )
    if not nested or (indent and len(indent) + len(flat) < _LINE_WIDTH - 16):
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {_readable(v, inner)}" for key, v in value.items()]
    else:
        lines = [inner + _readable(item, inner) for item in value]
    return f"{flat[0]}\n" + ",\n".join(lines) + f"\n{indent}{flat[-1]}"
