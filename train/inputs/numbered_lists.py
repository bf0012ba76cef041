"""A column of lists of words or answers, in a run's numbers. Each batch looks its own up, so no copy is held."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Rows = NDArray[np.int64]


def dictionary_encoded(lists: pa.ChunkedArray | pa.Array) -> pa.ListArray:
    """In one piece, with each distinct text held once."""
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.chunk(0) if lists.num_chunks == 1 else lists.combine_chunks()
    if pa.types.is_dictionary(lists.type.value_type):
        return lists
    return pa.ListArray.from_arrays(lists.offsets, pc.dictionary_encode(lists.values))


def narrowed(lists: pa.ListArray) -> pa.ListArray:
    """Dictionary-encoded lists in two bytes for each item, if that is enough."""
    if len(lists.values.dictionary) > np.iinfo(np.int16).max:
        return lists
    values = pa.DictionaryArray.from_arrays(lists.values.indices.cast(pa.int16()), lists.values.dictionary)
    return pa.ListArray.from_arrays(lists.offsets, values)


class NumberedLists:
    def __init__(self, lists: pa.ChunkedArray, number_of: Callable[[str], int]) -> None:
        encoded = dictionary_encoded(lists)
        self._starts, self._items = encoded.offsets.to_numpy(), encoded.values.indices.to_numpy()
        self._numbers = np.fromiter(map(number_of, encoded.values.dictionary.to_pylist()), np.int64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def take(self, rows: Rows, most: int | None = None) -> tuple[Rows, Rows]:
        """The lengths of those lists, cut to `most`, and their numbers one after another."""
        starts = self._starts[rows].astype(np.int64)
        lengths = (self._starts[rows + 1] - starts).clip(max=most)
        places = np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
        return lengths, self._numbers[self._items[places]]
