"""HDF5 datasets that are laid out at the start, so that workers fill their own bytes and never touch the structure."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from regionfeat.data.exchange.writing import optional_arrays
from regionfeat.data.regions import OPTIONAL_COLUMNS, Regions

_ABSENT = -1  # fills the scores and label ids that an image lacks


def reserve(file: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> None:
    import h5py

    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    file.create_dataset(name, shape, dtype, dcpl=options, fill_time="never")


def filled_columns(regions: Regions) -> dict[str, Any]:
    present = optional_arrays(regions)
    return {name: present.get(name, np.full(len(regions), _ABSENT, dtype)) for name, dtype in OPTIONAL_COLUMNS.items()}


def present_columns(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: column for name, column in columns.items() if (column != _ABSENT).any()}
