"""A cache that cannot grow without bound."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class BoundedCache:
    """Keeps the `size` values that were used last."""

    def __init__(self, size: int):
        self._size, self._lock = size, threading.RLock()
        self._values: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        value = self._values.get(key)
        return self.put(key, build() if value is None else value)

    def put(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            self._values.pop(key, None)
            self._values[key] = value
            while len(self._values) > self._size:
                self._values.popitem(last=False)
        return value
