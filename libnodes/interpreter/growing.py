"""Lists of numbers or arrays whose length varies at run time. The interpreter compiles this module's Python source.

The functions without a body are implemented in `array_lists.py`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable
from typing import Any, ClassVar, NoReturn

import numpy as np

IS_PRELUDE = True
_FIRST_CAPACITY = 16
_FIRST_ROWS = 4


def column_for(owner: GrowingList, item: Any, /) -> int:
    """The column for an item's type.

    If no column fits, it restarts the translation with one more column, with an ArrayList or with an ordinary list.
    """
    raise NotImplementedError


def give_up(owner: GrowingList, /) -> NoReturn:
    """Restart the translation with an ordinary list."""
    raise NotImplementedError


def new_rows(owner: ArrayList, count: int, /) -> Any:
    """An empty array with room for this many items."""
    raise NotImplementedError


def put_row(owner: ArrayList, at: int, item: Any, /) -> None:
    """Copy an array into a row. If it does not fit, restart with rows that fit, or with an ordinary list."""
    raise NotImplementedError


def take_row(owner: ArrayList, at: int, /) -> Any:
    """The item that a row holds."""
    raise NotImplementedError


def passed_to(owner: ArrayList, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
    """Call a function of NumPy that has the list among its arguments."""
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
        give_up(self)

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


class ArrayList(GrowingList):
    """A list to which arrays of one shape and type are appended. It stores a copy of each as a row of one array.

    The items that it starts with, as in `[y0]`, are not copied, and may be of any kind.
    """

    sizes: ClassVar[frozenset[Any]]  # The symbols that the shape of a row may use.

    def __init__(self, items: Any, first: tuple[Any, ...] = ()) -> None:
        self.first, self.length, self.rows = first, len(first), new_rows(self, _FIRST_ROWS)
        self.extend(items)

    def append(self, item: Any, /) -> None:
        if (at := self.length - len(self.first)) == len(self.rows):
            full, self.rows = self.rows, new_rows(self, 2 * len(self.rows))
            self.rows[: len(full)] = full
        put_row(self, at, item)
        self.length += 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__class__(self._item(int(at)) for at in np.arange(self.length)[index])
        return self._item(self._position(index))

    __contains__ = __setitem__ = pop = reverse = clear = GrowingList.give_up  # type: ignore[assignment]

    def used(self) -> Any:
        """The rows that hold items."""
        return self.rows[: self.length - len(self.first)]

    def _item(self, at: int) -> Any:
        for position, item in enumerate(self.first):
            if at == position:
                return item
        return take_row(self, at - len(self.first))


def as_list(kinds: tuple[type, ...], tags: Any, *columns: Any) -> list[Any]:
    """A real Python list, built from the result of `GrowingList.used`."""
    items = [column if issubclass(kind, np.generic) else column.tolist() for kind, column in zip(kinds, columns)]
    return [items[tag][at] for at, tag in enumerate(tags.tolist())]
