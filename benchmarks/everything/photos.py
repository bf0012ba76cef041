"""Rows of the calls that run a detector."""

from collections.abc import Iterator

from benchmarks.everything.bench import Bench, Row
from benchmarks.measuring import time_command
from regionfeat.extract.settings import DETR_WEIGHTS, IMAGENET_WEIGHTS


def extraction(bench: Bench) -> Iterator[Row]:
    count, photo = len(bench.photos), bench.photos[0]
    network = ["--weights", bench.weights]
    for number, (name, part, flags) in enumerate(
        [
            ("--regions 36", "regions", ["--regions", 36]),
            ("--regions 36 --fast", "regions", ["--regions", 36, "--fast"]),
            ("--boxes", "boxes", ["--boxes", bench.folder / "extracted0"]),
            ("--grid 7", "grid", ["--grid", 7]),
        ]
    ):
        ours = time_command("extract", *bench.photos, "--out", bench.folder / f"extracted{number}", *network, *flags)
        plain = bench.baseline("plain_detector", bench.weights, photo, part, count)
        yield Row(f"extract {name}", f"{count} photos", ours, "plain torch", plain)
    ours = bench.python("extractor_map", bench.weights, bench.photos)
    plain = bench.baseline("plain_detector", bench.weights, photo, "regions", count)
    yield Row("Extractor.map, warm", f"{count} photos", ours, "plain torch", plain)
    for name, weights, library, flags in (
        ("DETR", DETR_WEIGHTS, "transformers", []),
        ("ImageNet --grid 7", IMAGENET_WEIGHTS, "timm", ["--grid", 7]),
    ):
        ours = time_command("extract", *bench.photos, "--out", bench.folder / library, "--weights", weights, *flags)
        yield Row(
            f"extract, {name}",
            f"{count} photos",
            ours,
            library,
            bench.baseline("library_model", weights, photo, count),
        )


def sources(bench: Bench) -> Iterator[Row]:
    """DETR at a small size, so that reading counts."""
    count, flags = len(bench.photos), ["--weights", DETR_WEIGHTS, "--size", 256]
    files = time_command("extract", *bench.photos, "--out", bench.folder / "of files", *flags).seconds
    for kind in ("zip", "tar", "parquet"):
        archive = bench.aside("everything.python_calls.archive_of", bench.photos, bench.folder / f"photos.{kind}")
        ours = time_command("extract", archive, "--out", bench.folder / f"of {kind}", *flags)
        yield Row(f"extract, from a .{kind}", f"{count} photos", ours, "loose files", files)
    paths = bench.python("extractor_on", "path", bench.photos).seconds
    for kind in ("bytes", "array"):
        yield Row(
            f"Extractor, on {kind}", f"{count} photos", bench.python("extractor_on", kind, bench.photos), "paths", paths
        )
    for name, store in (("ExtractRegions", None), ("ExtractToStore", bench.folder / "piped")):
        yield Row(name, f"{count} photos", bench.python("in_a_pipeline", bench.photos, store), "`extract`", files)


def new_photos(bench: Bench) -> Iterator[Row]:
    """The runs are trained on DETR's regions of these very photos."""
    store, count = bench.folder / "detr", len(bench.photos)
    time_command("extract", *bench.photos, "--out", store, "--weights", DETR_WEIGHTS)
    for head, columns in (("topdown", "question,answer"), ("topdown-caption", "caption,note")):
        lines = [f"{photo.name},what is thing {n},{n}" for photo in bench.photos for n in range(5)]
        (table := bench.folder / "few.csv").write_text("\n".join([f"image,{columns}", *lines]))
        time_command("prepare", store, table, "--out", bench.folder / f"few {head}", "--parser", "none")
        options = ["--head", head, "--out", bench.folder / f"new {head}", "--epochs", 1, "--set", "holdout=0"]
        time_command("train", bench.folder / f"few {head}", *options)
    one = bench.baseline("library_model", DETR_WEIGHTS, bench.photos[0], 1)
    ours = time_command("ask", bench.folder / "new topdown", bench.photos[0], "what is" + " thing" * bench.scale)
    yield Row("ask", "1 photo", ours, "transformers' DETR", one)
    ours = time_command("caption", bench.folder / "new topdown-caption", *bench.photos)
    yield Row("caption", f"{count} photos", ours, "transformers' DETR", count * one)
    (table := bench.folder / "asked.csv").write_text(
        "image,question\n"
        + "".join(f"{photo.resolve()},what is thing {n}\n" for photo in bench.photos for n in range(5))
    )
    ours = time_command("ask", bench.folder / "new topdown", table, "--predictions", bench.folder / "answers.csv")
    yield Row("ask, a table", f"{count} photos", ours, "transformers' DETR", count * one)
    for name, head in (("ask", "topdown"), ("caption", "topdown-caption")):
        ours = bench.python("predicting", bench.folder / f"new {head}", bench.photos, name)
        yield Row(f"predictor.{name}, warm", f"{count} photos", ours, "transformers' DETR", count * one)
