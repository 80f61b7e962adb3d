"""Tell a runtime or a kernel that declines a case from one that breaks on it."""

import dis
import re
import traceback
from dataclasses import dataclass

from npufuzz.common.model.error_text import error_text, shortened
from npufuzz.common.model.errors import CannotExpress
from npufuzz.worker.execution.target import RanOnHost, TargetError

_DELIBERATE = (
    r"(?i)not.implemented|unsupported|(not|n't|no)( \w+)? support|only.* support|supports? only"
)
_INTERNAL = (
    r"^(Attribute|Index|Key|Name|Overflow|Recursion|Type|UnboundLocal|ZeroDivision)Error"
    r"|^AssertionError:$"
)
# A kernel that is written for one dtype, or for no gradient.
_OUT_OF_SCOPE = (
    r"[Ee]xpected (scalar type|dtype \[)|no autograd formula|Can't call numpy|leaf Variable that"
)
# Behind `torch._check` and `tl.static_assert`.
_CHECKING = ("_check_with", "_new_static_assert")
_LOCATION = r"/?([\w.+-]+/)+[\w.+-]+\.(cc|cpp|hpp|h|py)\b(\"?(, line |:)\d+)?"


@dataclass(frozen=True, kw_only=True)
class Refusals:
    """Patterns are searched in "ExceptionType: message" of an error and its innermost cause."""

    deliberate: str = "(?!)"
    """Errors with which it says that it does not take a case."""
    broken: str = _INTERNAL
    """Errors that are its own fault even before a case has been taken."""
    noise: str = "(?!)"
    """What differs between two errors of one cause, such as the name of a node."""
    on_host: str = "(?!)"
    """Errors with which it says that the CPU would run a node, which the pattern's group names."""

    def verdict(self, error: BaseException, *, taken: bool) -> Exception:
        """A runtime may decline anything until it has taken a case, and then only by saying so."""
        outer = error_text(error)
        while (cause := error.__cause__ or getattr(error, "inner_exception", None)) is not None:
            error = cause
        text = " ".join(error_text(error).split())
        if found := re.search(self.on_host, text):
            return RanOnHost(found[1])
        short = shortened(re.sub(self.noise, "", re.sub(_LOCATION, "", text)))
        said_so = re.search(_DELIBERATE, text) or re.search(self.deliberate, f"{text} {outer}")
        broken = re.search(self.broken, text) or re.search(self.broken, outer)
        if said_so or not (taken or broken):
            return CannotExpress(short)
        return TargetError(short)


def is_refusal(error: BaseException) -> bool:
    """Whether a kernel's own check raised the error, and not something that the kernel calls."""
    if re.search(_OUT_OF_SCOPE, str(error)):
        return True
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
    if function in _CHECKING:
        return True
    if module == "torch._ops":
        # An extension's checks are the kernel's own. ATen's are not, however it is called.
        is_aten = str(frame.f_locals.get("self")).startswith("aten.")
        return type(error) is RuntimeError and not is_aten
    raises = last is not None and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return raises and module.partition(".")[0] not in ("torch", "triton", "npufuzz")


def also_broken(pattern: str) -> str:
    return f"{_INTERNAL}|{pattern}"
