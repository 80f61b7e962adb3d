"""The errors that devices raise: as we show them, and as we compare them."""

import functools
import re

LATE = "the next op raised "
# Past the first, there is only a stack trace. The second is enough to tell two errors apart.
_MOST_SHOWN, _MOST_COMPARED = 4000, 400
# torch_npu stamps each error with the time, the process and the card.
_STAMP = re.compile(r"\[ERROR\] \S+ \(PID:[^)]*\)|\[PID: ?\d+\] \S+")
# An asynchronous error opens with advice that buries its cause.
_ADVICE = re.compile(
    r"The Inner error is reported as above\. The process exits for this inner error, and "
    r"|(?m:^.*(LAUNCH_BLOCKING|TORCH_USE_CUDA_DSA|stacktrace).*$)"
)
_DTYPE = re.compile(
    r"(?i)\b(DT_|torch\.|c10::)?(b?float|half|double|u?int|long|bool|complex|b?fp?(?=\d))\d*\b"
)
INDEX_ERROR = re.compile(r"(?<!Dimension )out of (bounds|range)|Expected idx|Class values must")


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def encodable(text: str) -> str:
    """Python keeps a byte that is not UTF-8 as a lone surrogate, which no file can hold."""
    return text.encode(errors="backslashreplace").decode()


def shortened(text: str, most: int = _MOST_SHOWN) -> str:
    """The device's own words, on one line."""
    line = encodable(" ".join((_ADVICE.sub("", _STAMP.sub("", text)) or text).split()))
    return line if len(line) <= most else line[: most - 3] + "..."


@functools.lru_cache(4096)
def normalised(text: str) -> str:
    """A key that ignores the sizes, addresses and kernel names of one case. It is never shown."""
    text = re.sub(r"aclnn\w+", "aclnn*", text)
    text = re.sub(r"0x[0-9a-fA-F]+|(?<![A-Za-z\d])-?\d+(\.\d+)*", "#", text)
    text = re.sub(r"#(, #)+", "#", re.sub(r"[(\[{]#?(, ?#)*,?[)\]}]", "[#]", text))
    return text[:_MOST_COMPARED]


def same_error(first: str, second: str) -> bool:
    """A stored error may be cut off. It is then compared up to the word or list that was cut."""
    cut = (re.sub(r"[(\[{]?[\d., -]*\S*$", "", x) for x in (first, second) if x.endswith("..."))
    length = min((len(normalised(each)) for each in cut if each), default=None)
    return normalised(first)[:length] == normalised(second)[:length] or (
        without_dtypes(normalised(first)) == without_dtypes(normalised(second))
    )


def without_dtypes(text: str) -> str:
    return _DTYPE.sub("dtype", text)
