"""Remember many values by their hashes alone."""

from array import array
from bisect import bisect_left
from collections.abc import Hashable


class HashSet:
    """A sorted array takes 8 bytes for each. A `set` of the same numbers takes about 80."""

    def __init__(self) -> None:
        self._hashes = array("q")

    def __contains__(self, value: Hashable) -> bool:
        place = bisect_left(self._hashes, hashed := hash(value))
        return place < len(self._hashes) and self._hashes[place] == hashed

    def add(self, value: Hashable) -> None:
        if value not in self:
            self._hashes.insert(bisect_left(self._hashes, hashed := hash(value)), hashed)
