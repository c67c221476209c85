"""A list of numbers whose length varies at run time. The interpreter compiles this module's Python source."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np

IS_PRELUDE = True
_FIRST_CAPACITY = 16


def column_for(owner: GrowingList, item: Any, /) -> int:
    """The column for an item's type. The interpreter implements this function in `builtins.py`.

    If no column fits, it restarts the translation with one more column, or with an ordinary list.
    """
    raise NotImplementedError


class GrowingList:
    """A list whose items are stored in arrays. Each list in the source that needs this gets a subclass.

    There is a column for each type of item, and an item's tag names its column.
    """

    site: ClassVar[Hashable]
    kinds: ClassVar[tuple[type, ...]]

    def __init__(self, items: Any) -> None:
        self.length = 0
        self.tags = np.zeros(_FIRST_CAPACITY, np.int8)
        self.columns: list[Any] = [np.zeros(_FIRST_CAPACITY, kind) for kind in self.kinds]
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Any:
        return (self._item(at) for at in itertools.takewhile(lambda at: at < self.length, itertools.count()))

    def __reversed__(self) -> Any:
        backwards = range(self.length - 1, -1, -1)
        return (self._item(at) for at in itertools.takewhile(lambda at: at < self.length, backwards))

    def __contains__(self, item: Any) -> bool:
        return any(own == item for own in self)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(self._item(int(at)) for at in np.arange(self.length)[index])
        return self._item(self._position(index))

    def __setitem__(self, index: Any, item: Any) -> None:
        if isinstance(index, slice):
            self.give_up()
        self._put(self._position(index), item)

    def __iadd__(self, items: Any) -> GrowingList:  # type: ignore[misc]
        self.extend(items)
        return self

    def append(self, item: Any, /) -> None:
        if self.length == len(self.tags):
            self.tags = np.concatenate([self.tags, self.tags])
            self.columns = [np.concatenate([column, column]) for column in self.columns]
        self._put(self.length, item)
        self.length += 1

    def extend(self, items: Any, /) -> None:
        for item in self.copy() if items is self else items:
            self.append(item)

    def pop(self, index: Any = -1, /) -> Any:
        item = self._item(start := self._position(index))
        for at in range(start, self.length - 1):
            for column in (self.tags, *self.columns):
                column[at] = column[at + 1]
        self.length -= 1
        return item

    def reverse(self) -> None:
        for column in self.used():
            column[:] = column[::-1]

    def clear(self) -> None:
        self.length = 0

    def copy(self) -> GrowingList:
        return type(self)(self)

    def give_up(self, *_: Any, **__: Any) -> None:
        """Restart the translation with an ordinary list, because this class lacks the method."""
        column_for(self, None)

    count = index = insert = remove = sort = __add__ = __radd__ = __mul__ = __rmul__ = __imul__ = give_up
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = give_up  # type: ignore[assignment]

    def used(self) -> list[Any]:
        """The used part of the tags, followed by that of each column."""
        return [column[: self.length] for column in (self.tags, *self.columns)]

    def as_array(self, empty: type) -> Any:
        """The list as an array, whose type depends on the items. `empty` is the type for an empty list."""
        tags, *columns = self.used()
        result: Any = np.empty(0, empty)
        for tag, column in enumerate(columns):
            if (tags == tag).any():
                result = np.where(tags == tag, column, result) if len(result) else column.copy()
        return result

    def _position(self, index: Any) -> int:
        if not -self.length <= (at := operator.index(index)) < self.length:
            raise IndexError("list index out of range")
        return at + self.length if at < 0 else at

    def _item(self, at: int) -> Any:
        for tag, kind in enumerate(self.kinds):
            if tag == len(self.kinds) - 1 or self.tags[at] == tag:
                return self.columns[tag][at] if issubclass(kind, np.generic) else self.columns[tag][at].item()
        raise IndexError("list index out of range")

    def _put(self, at: int, item: Any) -> None:
        self.tags[at] = tag = column_for(self, item)
        for position, column in enumerate(self.columns):
            if tag == position:
                column[at] = item


def as_list(kinds: tuple[type, ...], tags: Any, *columns: Any) -> list[Any]:
    """A real Python list, built from the result of `GrowingList.used`."""
    items = [column if issubclass(kind, np.generic) else column.tolist() for kind, column in zip(kinds, columns)]
    return [items[tag][at] for at, tag in enumerate(tags.tolist())]
