"""The base of everything that is read from a user's file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from npufuzz.common.model.error_text import encodable


class Stored(BaseModel):
    # A key that we do not know is a typing mistake, since every new key raises the format version.
    model_config = ConfigDict(
        extra="forbid", frozen=True, populate_by_name=True, ser_json_inf_nan="strings"
    )


class StoredWithText(Stored):
    """It holds text from a device, a path or an argument, which may have any bytes."""

    @model_validator(mode="before")
    @classmethod
    def _with_bytes_spelt_out(cls, given: Any) -> Any:
        return _spelt_out(given)


def _spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_spelt_out(key): _spelt_out(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_spelt_out, value))
    return encodable(value) if isinstance(value, str) else value
