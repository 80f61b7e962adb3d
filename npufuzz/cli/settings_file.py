"""A team's settings: `npufuzz.toml`, or `[tool.npufuzz]` in `pyproject.toml`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

import tomlkit
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from npufuzz.common.model.errors import unknown_name
from npufuzz.parent.corpus.files import (
    DamagedFile,
    cause_of,
    check_version,
    files_called,
    read_text,
    reading,
)

FORMAT_VERSION = 1
_OWN_FILE, _PYPROJECT = "npufuzz.toml", "pyproject.toml"
# A key may be singular, like its flag, or plural.
_PLURALS = ("target", "target_option", "fault", "import", "op", "exclude_op", "dtype", "format")
_KEYS = {name: f"{name}s" for name in (*_PLURALS, "tolerance")}

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Names = Annotated[list[_Text], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]
_Count = Annotated[int, Field(ge=1)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config: ClassVar = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _by_field(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("it must be a table")
        fields: dict[str, Any] = {}
        for key, value in given.items():
            name = _KEYS.get(spelt := key.replace("-", "_"), spelt)
            if name not in cls.model_fields:
                known = (each.replace("_", "-") for each in cls.model_fields)
                raise ValueError(str(unknown_name("key", key, known)))
            if name in fields:
                raise ValueError(f"{name.replace('_', '-')} is given twice, once as {key!r}")
            fields[name] = value
        return fields


class ToleranceEntry(_Table):
    ops: Annotated[_Names, Field(min_length=1)]
    reason: _Text
    rtol: _Amount = 0
    atol: _Amount = 0
    dtypes: _Names = []
    targets: _Names = []

    @model_validator(mode="after")
    def _allows_something(self) -> "ToleranceEntry":
        if not (self.rtol or self.atol):
            raise ValueError("it needs an rtol or an atol above 0")
        return self


class SearchSettings(_Table):
    """What only `fuzz` and `smoke` take. Each may also have a table of its own."""

    ops: _Names | None = None
    exclude_ops: _Names | None = None
    dtypes: _Names | None = None
    formats: _Names | None = None
    chains: Annotated[float, Field(ge=0, le=1)] | None = None
    huge: bool | None = None
    seed: int | None = None
    max_time: _Text | None = None
    max_cases: _Count | None = None
    max_elements: _Count | None = None
    workers: _Count | None = None
    devices: _Names | None = None
    cluster: _Text | None = None
    batch: bool | None = None


class Settings(SearchSettings):
    format_version: int = FORMAT_VERSION
    targets: _Names | None = None
    target_options: dict[str, Any] = {}
    faults: _Names | None = None
    imports: _Names | None = None
    invalid_inputs: bool | None = None
    case_timeout: _Text | None = None
    device_memory: _Text | None = None
    huge_memory: _Text | None = None
    corpus: _Text = "corpus"
    fail_on: _Names | None = None
    tolerances: list[ToleranceEntry] = []
    fuzz: SearchSettings = SearchSettings()
    smoke: SearchSettings = SearchSettings()


def find_settings(start: Path) -> Path | None:
    """In the folder, or else in the nearest one above it."""
    for folder in (start, *start.parents):
        match [each for each in files_called(_OWN_FILE, folder) if each.is_file()]:
            case [own]:
                return own
            case [own, other, *_]:
                raise DamagedFile(own, f"{other.name} lies beside it: keep one of the two")
        for shared in files_called(_PYPROJECT, folder):
            # Somebody else's file is not parsed, so that it cannot stop a run.
            ours = shared.is_file() and b"tool.npufuzz" in shared.read_bytes()
            if ours and "npufuzz" in _document(shared).get("tool", {}):
                return shared
    return None


def _document(path: Path) -> dict[str, Any]:
    with reading(path, "not valid TOML: "):
        return tomlkit.parse(read_text(path)).unwrap()


def read_settings(path: Path) -> Settings:
    table, name = _document(path), path.name.lower()
    match table:
        case {"tool": {"npufuzz": dict(own)}} if len(table) == 1 or name != _OWN_FILE:
            table = own
        case _ if name == _PYPROJECT:
            raise DamagedFile(path, "it has no [tool.npufuzz] table")
    check_version(path, table.get("format-version", table.get("format_version", 1)), FORMAT_VERSION)
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        cause = cause_of(error).replace("Value error, ", "").removeprefix(": ")
        raise DamagedFile(path, cause) from None
