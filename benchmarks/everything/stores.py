"""Rows of the calls that read or write whole stores."""

import os
import shutil
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.everything.bench import IMAGES, Bench, Row, python_seconds
from benchmarks.measuring import copy_seconds, time_command
from benchmarks.minio import Minio, find_minio
from benchmarks.names import FORMATS, NOT_IMPORTED

_LAYOUTS = (("npz", "uniter"), ("hdf5", "m2"), ("mmf-lmdb", "vilbert"))  # which hold class probabilities


def start(bench: Bench) -> Iterator[Row]:
    bare = python_seconds("")
    yield Row("--help", "", time_command("--help"), "Python's start", bare)
    yield Row("inspect", bench.stored, time_command("inspect", bench.store), "Python's start", bare)


def stores(bench: Bench) -> Iterator[Row]:
    store, out, reading = bench.store, bench.folder / "out", bench.baseline("reading", bench.store)
    for name, *arguments in (
        ("verify", store),
        ("verify --repair", store),
        ("compare", store, store),
        ("find", store, bench.aside("everything.python_calls.a_label", store)),
        ("view", store, "--out", bench.folder / "store.html"),
        (
            "view --label",
            bench.aside("everything.python_calls.a_label", store),
            store,
            "--out",
            bench.folder / "label.html",
        ),
    ):
        yield Row(name, bench.stored, time_command(*name.split(), *arguments), "reading the store", reading)
    for name, function in (("open_store, every record", "store_reads"), ("collate, every record", "collating")):
        yield Row(name, bench.stored, bench.python(function, store), "reading the store", reading)
    (listed := bench.folder / "ids.txt").write_text(
        "\n".join(f"{n:012}.jpg" for n in range(0, IMAGES * bench.scale, 2))
    )
    for name, *arguments in (("merge",), ("select --keep", listed), ("select --regions", 18)):
        ours = time_command(*name.split(), *arguments, store, "--out", out)
        yield Row(name, bench.stored, ours, "copying the output", copy_seconds(out))
        shutil.rmtree(out)


def exchange(bench: Bench) -> Iterator[Row]:
    out, back = bench.folder / "out", bench.folder / "imported"
    for format, layout in (*((format, None) for format in FORMATS), *_LAYOUTS):
        flags = ["--layout", layout, "--weights", bench.weights] if layout else []
        ours = time_command("export", bench.store, "--format", format, "--out", out, *flags)
        copying = copy_seconds(out)
        yield Row(f"export {layout or format}", bench.stored, ours, "copying the output", copying)
        if format not in NOT_IMPORTED:
            yield Row(
                f"import {layout or format}",
                bench.stored,
                time_command("import", out, "--out", back),
                "copying the input",
                copying,
            )
            shutil.rmtree(back)
        shutil.rmtree(out)


def buckets(bench: Bench) -> Iterator[Row]:
    """Needs `minio` on the PATH."""
    if not find_minio():
        return
    ours = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with Minio(bench.folder) as server, patch.dict(os.environ, ours | server.environment, clear=True):
        os.environ["XDG_CACHE_HOME"] = str(bench.folder / "cache")
        bucket, here = server.new_bucket(), bench.folder / "on disk"
        here.mkdir()
        for name, *arguments in (
            ("merge", bench.store, "--out", "{}/store"),
            ("verify", "{}/store"),
            ("export", "{}/store", "--format", "webdataset", "--out", "{}/export"),
        ):
            remote, local = (
                time_command(name, *(str(argument).format(place) for argument in arguments)) for place in (bucket, here)
            )
            yield Row(f"{name}, in a bucket", bench.stored, remote, "on disk", local.seconds)
