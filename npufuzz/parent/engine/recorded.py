"""Run a stored case with the settings that it was found with, so that no default can hide it."""

from collections.abc import Mapping

from npufuzz.common.model.target import TargetInfo


def restored_options(
    recorded: Mapping[str, str], info: TargetInfo, given: Mapping[str, str]
) -> dict[str, str]:
    """The options that bring back recorded settings. Those that the user has `given` stand."""
    return {
        key: value
        for key, value in recorded.items()
        if value in info.switchable.get(key, ()) and key not in given
        if value != info.settings.get(key)
    }


def restored_text(options: Mapping[str, str]) -> str:
    return ", ".join(map("=".join, options.items()))
