"""What was seen when a case ran on one target."""

import json
import re
from typing import Annotated, Any

from pydantic import Field

from npufuzz.common.model.conditions import Condition
from npufuzz.common.model.results import Failure, Kind, Label, Observed, Severity, Spot
from npufuzz.common.stored.base import Stored, StoredWithText
from npufuzz.common.stored.case_format import StoredCase

TARGET_FIELDS = {"runtime", "device_type", "device", "versions", "settings", "simulated", "faults"}
"""The fields that a Record copies from its TargetInfo."""
_HOLDS = re.compile(r"; it holds (\d+) values? of the audited script$")


def detail_with(detail: str, user_values: int) -> str:
    """The warning is a part of the detail, so it goes wherever the case does, in any release."""
    values = f"{user_values} value{'s' * (user_values > 1)}"
    return f"{detail}; it holds {values} of the audited script" if user_values else detail


class Occurrence(Stored):
    """One more set of trigger conditions under which the same failure showed."""

    op: str
    conditions: Annotated[tuple[Condition, ...], Field(alias="needs")] = ()
    case: StoredCase | None = None
    """Kept where one cause is likely but not proven, and replayed once the finding's own passes."""


class Record(StoredWithText):
    kind: Kind
    label: Label = "wrong"
    detail: str = ""
    spot: Spot | None = None
    observed: Observed | None = None
    conditions: Annotated[tuple[Condition, ...] | None, Field(alias="needs")] = None
    """None until the case has been explained."""
    widened: bool = False
    """The siblings of each condition were tried. Before format 4, they were not."""
    kernel: str = ""
    """With the CPU's in place of this kernel, the case passes."""
    accepted_as: tuple[Kind, Severity] | None = None
    """How a former case failed, if that was accepted and this one fails in another way."""
    shrunk: bool = True
    """False if its run ended before the shrinker did."""
    nearest: str = ""
    also: tuple[Occurrence, ...] = ()
    seen_with: tuple[str, ...] = ()
    """The variants, dtypes and formats of the cases that failed in this way."""
    uninitialised: bool = False
    """The wrong result depends on what freed memory held."""
    flaky_rate: float | None = Field(default=None, ge=0, le=1)
    """The share of reruns that failed, if not all of them did."""
    only_on: str = ""
    """The one card on which it failed, of several that were tried."""
    runtime: Annotated[str | None, Field(alias="stack", pattern=r"^[A-Za-z_][\w-]*$")] = None
    """The runtime that ran it, unless the target was an eager torch device."""
    device_type: str
    device: str = ""
    versions: dict[str, str] = {}
    settings: dict[str, str] = {}
    simulated: bool = False
    faults: tuple[str, ...] = ()

    def document(self) -> Any:
        return json.loads(self.model_dump_json(exclude_defaults=True, by_alias=True))

    @property
    def user_values(self) -> int:
        return int(found[1]) if (found := _HOLDS.search(self.detail)) else 0

    @property
    def failure(self) -> Failure:
        return Failure(
            self.kind,
            _HOLDS.sub("", self.detail),
            self.label,
            spot=self.spot,
            uninitialised=self.uninitialised,
            observed=self.observed,
        )
