"""The quick ways of reading must leave other types to the careful ones."""

import base64
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from regionfeat.data.exchange import oscar, parquet


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8"])
def test_oscars_features_keep_their_type(tmp_path, dtype):
    random, shares = np.random.default_rng(0), [[0.1, 0.2, 0.5, 0.9, 0.4, 0.7]] * 2
    rows = np.concatenate([random.normal(size=(50, 2, 64)).clip(0), np.tile(shares, (50, 1, 1))], axis=2).astype(dtype)
    facts = {"num_boxes": 2, "boxes": [[10, 20, 50, 90]] * 2, "width": 100, "height": 100}
    lines = (f"{n}\t{json.dumps(facts | {'features': base64.b64encode(row).decode()})}\n" for n, row in enumerate(rows))
    (path := tmp_path / "feature.tsv").write_text("".join(lines))
    np.testing.assert_array_equal([row.outcome.features for row in oscar.read(path)], rows[..., :-6], strict=True)


@pytest.mark.parametrize("ids", [[2**32 + 2], [None]])
def test_a_parquet_label_that_is_no_int32_is_refused(tmp_path, ids):
    columns = {"id": "a", "width": 9, "height": 9, "boxes": [[0.0, 0, 5, 5]], "features": [[1.0, 2]]}
    pq.write_table(pa.Table.from_pylist([columns | {"object_ids": each} for each in ([7], ids)]), tmp_path / "a")
    good, bad = parquet.read(tmp_path / "a")
    assert good.outcome.object_ids.tolist() == [7]
    assert isinstance(bad.outcome, str)
