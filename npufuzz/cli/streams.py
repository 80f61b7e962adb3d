"""Standard output and error that never raise, so that a console cannot end a run."""

import codecs
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

_IN_ASCII = {ord("±"): "+/-", ord("×"): "x", ord("…"): "~"}


class _Stream:
    """It spells out what the encoding lacks. After a failure, it keeps the error and drops text."""

    def __init__(self, stream: TextIO, error: OSError | None) -> None:
        self._stream, self.error = stream, error
        self.encoding = codecs.lookup(stream.encoding or "utf-8").name
        self.fileno, self.isatty = stream.fileno, stream.isatty

    def write(self, text: str) -> int:
        plain = text.translate(_IN_ASCII) if self.encoding == "ascii" else text
        with self._noting_a_failure():
            self._stream.write(
                plain.encode(self.encoding, "backslashreplace").decode(self.encoding)
            )
        return len(text)

    def flush(self) -> None:
        with self._noting_a_failure():
            self._stream.flush()

    @contextmanager
    def _noting_a_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            # Python flushes the stream again at its exit, and new processes inherit it.
            _send_to_null(self.fileno())


def _send_to_null(descriptor: int) -> None:
    if (null := os.open(os.devnull, os.O_RDWR)) != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _guarded(stream: TextIO | None, descriptor: int) -> TextIO:
    error = None
    if stream is None:
        # It was closed at the start. The next file to be opened would get its number, and its text.
        _send_to_null(descriptor)
        stream = os.fdopen(descriptor, "w", closefd=False)
        error = OSError(errno.EBADF, "it is closed")
    return cast(TextIO, _Stream(stream, error))


@contextmanager
def guarded_streams() -> Iterator[None]:
    out, err = _guarded(sys.stdout, 1), _guarded(sys.stderr, 2)
    with redirect_stdout(out), redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()
            err.flush()


def stdout_error() -> OSError | None:
    """Why some of the text so far did not reach standard output."""
    sys.stdout.flush()
    return sys.stdout.error if isinstance(sys.stdout, _Stream) else None
