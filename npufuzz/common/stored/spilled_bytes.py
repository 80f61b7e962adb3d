"""Bytes that grow through a run and are read only at its end, kept out of memory."""

import tempfile
import weakref
from contextlib import suppress
from typing import BinaryIO

_MOST_IN_MEMORY = 1 << 18


class SpilledBytes:
    """What a full disk does not take stays in memory."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._rest = bytearray()

    def add(self, more: bytes) -> None:
        self._rest += more
        if len(self._rest) > _MOST_IN_MEMORY:
            with suppress(OSError):
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                del self._rest[: self._file.write(self._rest)]

    def __bytes__(self) -> bytes:
        if self._file is None:
            return bytes(self._rest)
        self._file.seek(0)
        return self._file.read() + self._rest
