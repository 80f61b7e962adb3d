"""Errors that reach the user, and the wording that they share."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Bad usage, bad input or an unusable target: the message names the cause."""


class NoAccelerator(UsageError):
    pass


class NoSuchCard(UsageError):
    pass


class CannotExpress(Exception):
    """The case needs something that this kind of target does not have."""


class OutOfBounds(Exception):
    """A kernel was stopped before it read or wrote outside its tensors."""


class InternalError(Exception):
    """A fault in npufuzz itself."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the nearest ones that exist."""
    by_lowercase = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=3, cutoff=0.5)
    if nearest:
        hint = "did you mean " + " or ".join(by_lowercase[match] for match in nearest) + "?"
    else:
        hint = "choose from " + (", ".join(by_lowercase.values()) or "(there are none)")
    return UsageError(f"unknown {what} {name!r}: {hint}")
