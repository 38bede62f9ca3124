"""Where long work notes its finished pieces, so that it can go on after a kill."""

from typing import Any

import numpy as np
import orjson

Arrays = dict[str, np.ndarray]


def to_array(texts: Any) -> np.ndarray:
    """Lists and dicts of text, as something that a journal or a cache can hold."""
    return np.frombuffer(orjson.dumps(texts, default=tuple), np.uint8)


def from_array(array: np.ndarray) -> Any:
    return orjson.loads(array.tobytes())


class Journal:
    """This one keeps nothing. The one in `measure/cache.py` keeps pieces on disk."""

    def has(self, name: str) -> bool:
        return False

    def get(self, name: str) -> Arrays | None:
        """None also if a piece that was there has been deleted or damaged since."""
        return None

    def put(self, name: str, piece: Arrays) -> None:
        pass

    def drop(self, prefix: str) -> None:
        """Forget the pieces whose names begin like this, since a later one replaces them."""
