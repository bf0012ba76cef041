"""Our quicker .npy and .npz, against numpy's own."""

import io

import numpy as np
import pytest

from regionfeat.data.exchange.npy import npy_bytes, read_array, write_npz
from regionfeat.data.regions import as_float32

MATRIX = np.arange(24, dtype=np.float16).reshape(4, 6)
VALUES = [MATRIX, MATRIX.T, MATRIX[::2, 1:], MATRIX.astype(">f8"), MATRIX[:0], 7, "é.jpg", [640, 480]]


@pytest.mark.parametrize("value", VALUES)
def test_the_bytes_are_numpys(value):
    np.save(file := io.BytesIO(), value)
    assert npy_bytes(value) == file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("value", VALUES)
def test_every_version_is_read(value, version):
    np.lib.format.write_array(file := io.BytesIO(), np.asarray(value), version)
    np.testing.assert_array_equal(read_array(file.getvalue()), np.asarray(value), strict=True)


def test_a_cut_array_is_refused():
    with pytest.raises(ValueError, match="cut short"):
        read_array(npy_bytes(MATRIX)[:-2])


def test_numpy_reads_the_archive(tmp_path):
    write_npz(tmp_path / "all.npz", arrays := {f"v{number}": value for number, value in enumerate(VALUES)})
    with np.load(tmp_path / "all.npz") as loaded:
        np.testing.assert_equal(dict(loaded), arrays)


def test_every_float16_widens_as_in_numpy():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256).T[::-1]
    assert as_float32(halves).tobytes() == halves.astype(np.float32).tobytes()
