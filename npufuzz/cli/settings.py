"""The settings file, as defaults for the flags that were not typed."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npufuzz.cli.parsing import failing_kinds, items, seconds, selection, size_in_bytes
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.runtimes import full_name, key_of
from npufuzz.common.model.target import card_numbers
from npufuzz.common.model.tolerances import Tolerance

if TYPE_CHECKING:
    from npufuzz.cli.settings_file import SearchSettings, Settings

_PARAMETERS = {
    "targets": "target",
    "faults": "fault",
    "ops": "op",
    "exclude_ops": "exclude_op",
    "dtypes": "dtype",
    "formats": "storage_format",
}
_SEARCHES = ("fuzz", "smoke")
_WITHOUT_A_RUN = ("accept", "list", "show", "ops", "doctor", "capture")


@dataclass(frozen=True)
class Config:
    path: Path
    settings: "Settings"

    @classmethod
    def load(cls, named: Path | None, start: Path) -> "Config | None":
        from npufuzz.cli.settings_file import find_settings, read_settings

        if (path := named or find_settings(start)) is None:
            return None
        config = cls(Path(os.path.relpath(path)), read_settings(path))
        try:
            config._check()
        except UsageError as error:
            raise UsageError(f"{config.path}: {error}") from None
        return config

    def _check(self) -> None:
        """So that an error names the file, and not a flag that nobody typed."""
        settings = self.settings
        for table in (settings, settings.fuzz, settings.smoke):
            seconds("max-time", table.max_time)
            selection(None, None, table.dtypes, table.formats)
            card_numbers("devices", ",".join(each for each in table.devices or () if each != "all"))
        size_in_bytes("device-memory", settings.device_memory)
        size_in_bytes("huge-memory", settings.huge_memory)
        seconds("case-timeout", settings.case_timeout)
        seconds("start-timeout", settings.start_timeout)
        failing_kinds(settings.fail_on)
        for entry in settings.tolerances:
            selection(None, None, entry.dtypes, None)

    def defaults(self, command: str, flags: Mapping[str, Any]) -> dict[str, Any]:
        """By the names of the command's parameters, given those that were set by flags."""
        settings, folder = self.settings, self.path.parent
        imports = [str(folder / i) if i.endswith(".py") else i for i in settings.imports or ()]
        values: dict[str, Any] = {"corpus": folder / settings.corpus, "imports": imports or None}
        values |= {"start_timeout": settings.start_timeout}
        if command not in _WITHOUT_A_RUN:
            values |= settings.model_dump(
                include={
                    "invalid_inputs",
                    "case_timeout",
                    "device_memory",
                    "huge_memory",
                    "fail_on",
                }
            )
        if command not in _WITHOUT_A_RUN and self._targets_match(flags):
            values |= {"target": settings.targets, "fault": settings.faults}
            values |= {"target_option": list(_options(settings.target_options))}
        own = "fuzz" if command == "kernel" else command
        for table in (settings, getattr(settings, own)) if own in _SEARCHES else ():
            values |= _search_values(table)
        if flags.keys() & {"max_time", "max_cases", "baseline"}:
            values |= {"max_time": None, "max_cases": None}
        if flags.keys() & {"devices", "cluster"} or not self._targets_match(flags):
            values |= {"devices": None, "cluster": None}
        if flags.get("cluster"):
            values |= {"workers": None}
        return {name: value for name, value in values.items() if value is not None}

    def _targets_match(self, flags: Mapping[str, Any]) -> bool:
        """The file's options and faults are for the file's targets."""
        named = flags.get("target") or ["sim"] * bool(flags.get("fault"))
        listed = self.settings.targets or ["sim"] * bool(self.settings.faults)
        own = {key_of(full_name(each)) for each in items(listed)}
        return not own or {key_of(full_name(each)) for each in items(named)} <= own

    @property
    def tolerances(self) -> tuple[Tolerance, ...]:
        return tuple(
            Tolerance(
                ops=items(entry.ops),
                dtypes=selection(None, None, entry.dtypes, None).dtypes,
                targets=tuple(key_of(full_name(each)) for each in items(entry.targets)),
                **entry.model_dump(include={"rtol", "atol", "reason"}),
            )
            for entry in self.settings.tolerances
        )


def _search_values(table: "SearchSettings") -> dict[str, Any]:
    from npufuzz.cli.settings_file import SearchSettings

    given = table.model_dump(include=set(SearchSettings.model_fields), exclude_none=True)
    given |= {"devices": ",".join(table.devices)} if table.devices else {}
    return {_PARAMETERS.get(key, key): value for key, value in given.items()}


def _options(table: Mapping[str, Any], scope: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _options(value, f"{key}.")
        elif isinstance(value, list):
            yield f"{scope}{key}={','.join(map(str, value))}"
        else:
            yield f"{scope}{key}={str(value).lower() if isinstance(value, bool) else value}"
