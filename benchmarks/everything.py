"""Every command and public Python call, on a small input and on one ten times larger, beside a baseline or a limit.

A command is timed whole, from a cold process. A baseline is timed warm, with its imports and its model loaded.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.fairness import ALLOCATOR, BaselineProcess, print_settings
from benchmarks.measuring import Measurement, machine, time_command
from regionfeat.extract.settings import DETR_WEIGHTS, IMAGENET_WEIGHTS

HEADS = ("topdown", "topdown-relu", "coattention", "coattention-alternating", "han")
CAPTIONERS = ("topdown-caption", "show-attend-tell", "semantic-attention")
FORMATS = ("parquet", "webdataset", "tsv", "lxmert-tsv", "hdf5", "npz", "mmf-lmdb", "scene-graphs")
IMAGES, QUESTIONS, CAPTIONED = 200, 300, 30


class Row(NamedTuple):
    name: str
    amount: str
    measured: Measurement
    baseline: str
    baseline_seconds: float


def _call(name: str, *arguments: object) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"benchmarks.{module}"), function)(*arguments)


def _python_seconds(code: str) -> float:
    return time_command(program=("-c", code), environment=ALLOCATOR).seconds


class Bench:
    """The inputs at one scale. Heavy imports stay in other processes, whose memory a command's would include."""

    def __init__(
        self,
        folder: Path,
        scale: int,
        weights: Path,
        photos: list[Path],
        pool: ProcessPoolExecutor,
        baselines: BaselineProcess,
    ) -> None:
        folder.mkdir()
        self.folder, self.scale, self.weights, self.photos, self.pool = folder, scale, weights, photos[:scale], pool
        self.baselines = baselines
        self.store = self.aside("synthetic.write_store", folder / "store", IMAGES * scale)
        self.stored = f"{IMAGES * scale:,} images"

    def aside(self, name: str, *arguments: object) -> Any:
        return self.pool.submit(_call, name, *arguments).result()

    def baseline(self, name: str, *arguments: object) -> float:
        return self.baselines.run(_call, f"baselines.{name}", *arguments)

    def start(self) -> Iterator[Row]:
        bare = _python_seconds("")
        yield Row("--help", "", time_command("--help"), "Python's start", bare)
        yield Row("inspect", self.stored, time_command("inspect", self.store), "Python's start", bare)

    def extraction(self) -> Iterator[Row]:
        count, photo = len(self.photos), self.photos[0]
        network = ["--weights", self.weights]
        for number, (name, part, flags) in enumerate(
            [
                ("--regions 36", "regions", ["--regions", 36]),
                ("--regions 36 --fast", "regions", ["--regions", 36, "--fast"]),
                ("--boxes", "boxes", ["--boxes", self.folder / "extracted0"]),
                ("--grid 7", "grid", ["--grid", 7]),
            ]
        ):
            ours = time_command("extract", *self.photos, "--out", self.folder / f"extracted{number}", *network, *flags)
            plain = self.baseline("plain_detector", self.weights, photo, part, count)
            yield Row(f"extract {name}", f"{count} photos", ours, "plain torch", plain)
        ours = Measurement(self.aside("python_calls.extractor_map", self.weights, self.photos), 0)
        plain = self.baseline("plain_detector", self.weights, photo, "regions", count)
        yield Row("Extractor.map, warm", f"{count} photos", ours, "plain torch", plain)
        for name, weights, library, flags in (
            ("DETR", DETR_WEIGHTS, "transformers", []),
            ("ImageNet --grid 7", IMAGENET_WEIGHTS, "timm", ["--grid", 7]),
        ):
            ours = time_command("extract", *self.photos, "--out", self.folder / library, "--weights", weights, *flags)
            yield Row(
                f"extract, {name}",
                f"{count} photos",
                ours,
                library,
                self.baseline("library_model", weights, photo, count),
            )

    def stores(self) -> Iterator[Row]:
        out, reading = self.folder / "out", self.baseline("reading", self.store)
        for name, *arguments in (
            ("verify", self.store),
            ("compare", self.store, self.store),
            ("view", self.store, "--out", self.folder / "store.html"),
        ):
            yield Row(name, self.stored, time_command(name, *arguments), "reading the store", reading)
        for name, function in (("open_store, every record", "store_reads"), ("collate, every record", "collating")):
            ours = Measurement(self.aside(f"python_calls.{function}", self.store), 0)
            yield Row(name, self.stored, ours, "reading the store", reading)
        ours = time_command("merge", self.store, "--out", out)
        yield Row("merge", self.stored, ours, "copying the output", self.baseline("copying", out))
        for format in FORMATS:
            shutil.rmtree(out)
            ours = time_command("export", self.store, "--format", format, "--out", out)
            copying = self.baseline("copying", out)
            yield Row(f"export {format}", self.stored, ours, "copying the output", copying)
            if format not in ("webdataset", "scene-graphs"):
                ours = time_command("import", out, "--out", self.folder / "imported")
                yield Row(f"import {format}", self.stored, ours, "copying the input", copying)
                shutil.rmtree(self.folder / "imported")

    def answering(self) -> Iterator[Row]:
        count, dataset = QUESTIONS * self.scale, self.folder / "questions"
        table = self.aside("synthetic.write_questions", self.folder / "q.jsonl", count // 5, count)
        ours, amount = time_command("prepare", self.store, table, "--out", dataset), f"{count:,} questions"
        yield Row("prepare", amount, ours, "spaCy, loading included", self.baseline("spacy_parser", dataset))
        ours = Measurement(self.aside("python_calls.dataset_reads", dataset), 0)
        yield Row("open_dataset", amount, ours, "reading the dataset", self.baseline("reading", dataset))
        yield from self._heads(HEADS, dataset, amount)

    def captioning(self) -> Iterator[Row]:
        images, dataset = CAPTIONED * self.scale, self.folder / "captions"
        table = self.aside("synthetic.write_captions", self.folder / "c.csv", images)
        time_command("prepare", self.store, table, "--out", dataset, "--parser", "none")
        yield from self._heads(CAPTIONERS, dataset, f"{5 * images:,} captions", "--no-java")

    def new_photos(self) -> Iterator[Row]:
        """The runs are trained on DETR's regions of these very photos."""
        store, count = self.folder / "detr", len(self.photos)
        time_command("extract", *self.photos, "--out", store, "--weights", DETR_WEIGHTS)
        for head, columns in (("topdown", "question,answer"), ("topdown-caption", "caption,note")):
            lines = [f"{photo.name},what is thing {n},{n}" for photo in self.photos for n in range(5)]
            (table := self.folder / "few.csv").write_text("\n".join([f"image,{columns}", *lines]))
            time_command("prepare", store, table, "--out", self.folder / f"few {head}", "--parser", "none")
            options = ["--head", head, "--out", self.folder / f"new {head}", "--epochs", 1, "--set", "holdout=0"]
            time_command("train", self.folder / f"few {head}", *options)
        one = self.baseline("library_model", DETR_WEIGHTS, self.photos[0], 1)
        ours = time_command("ask", self.folder / "new topdown", self.photos[0], "what is" + " thing" * self.scale)
        yield Row("ask", "1 photo", ours, "transformers' DETR", one)
        ours = time_command("caption", self.folder / "new topdown-caption", *self.photos)
        yield Row("caption", f"{count} photos", ours, "transformers' DETR", count * one)

    def other_training(self) -> Iterator[Row]:
        chance, run = random.Random(0), self.folder / "relations"
        graphs = {str(number): _scene_graph(chance) for number in range(IMAGES * self.scale)}
        (annotations := self.folder / "graphs.json").write_text(json.dumps(graphs))
        ours = time_command("train-relations", annotations, "--out", run, "--epochs", 1, "--vectors", "none")
        torch_start = _python_seconds("import gc; gc.disable(); import torch; gc.freeze()")
        yield Row("train-relations, an epoch", self.stored, ours, "importing torch", torch_start)
        shutil.copytree(self.store, related := self.folder / "related")
        ours = time_command("extract", "--out", related, "--relations", run)
        yield Row("extract --relations", self.stored, ours, "importing torch", torch_start)

        rows = [
            f"{photo.name},{20 * n},{10 * n},{200 + 30 * n},300,thing {n}" for photo in self.photos for n in range(4)
        ]
        (table := self.folder / "boxes.csv").write_text("\n".join(["image,x1,y1,x2,y2,label", *rows]))
        options = ["--out", self.folder / "detector", "--preset", "small", "--steps", 3 * self.scale, "--holdout", 0]
        (listing := self.folder / "photos.txt").write_text("\n".join(str(photo.resolve()) for photo in self.photos))
        ours = time_command("train-detector", listing, table, *options)
        yield Row("train-detector --preset small", f"{3 * self.scale} steps", ours, "importing torch", torch_start)
        ours = time_command("download", "--weights", self.weights, "--out", copy := self.folder / "downloaded")
        yield Row("download, from a folder", "", ours, "copying the output", self.baseline("copying", copy))

    def _heads(self, heads: tuple[str, ...], dataset: Path, amount: str, *flags: str) -> Iterator[Row]:
        for head in heads:
            run = self.folder / head
            ours = time_command("train", dataset, "--head", head, "--out", run, "--epochs", 1, "--set", "holdout=0")
            plain = self.baseline("plain_head", head, run, dataset, True)
            yield Row(f"train {head}, an epoch", amount, ours, "plain form", plain)
            ours = time_command("evaluate", run, dataset, *flags)
            yield Row(
                f"evaluate {head}", amount, ours, "plain form", self.baseline("plain_head", head, run, dataset, False)
            )


def _scene_graph(chance: random.Random) -> dict[str, Any]:
    """In GQA's layout: twelve objects, each with a relation."""
    objects = {
        str(number): {
            "name": f"thing{chance.randrange(100)}",
            **{key: chance.randrange(1, 240) for key in "xywh"},
            "relations": [{"name": f"link {chance.randrange(20)}", "object": str((number + 1) % 12)}],
        }
        for number in range(12)
    }
    return {"width": 480, "height": 480, "objects": objects}


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    group.__name__: group
    for group in (
        Bench.start,
        Bench.extraction,
        Bench.stores,
        Bench.answering,
        Bench.captioning,
        Bench.new_photos,
        Bench.other_training,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--photos", type=Path, help="a folder of ten or more JPEGs; by default, seeded pictures")
    parser.add_argument("--weights", type=Path, help="a folder with pytorch_model.bin; by default, seeded weights")
    options = parser.parse_args()
    print_settings()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The baselines run on the CPU; `benchmarks.gpu` is for a GPU.
    spawning = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, spawning) as pool,
        BaselineProcess() as baselines,
    ):
        baselines.run(_call, "fairness.import_quickly", "benchmarks.baselines")
        scratch = Path(name)
        weights = options.weights or pool.submit(_call, "seeded.write_weights", scratch / "weights").result()
        pictures = ("seeded.write_pictures", scratch / "pictures", 10, ((640, 480),))
        photos = sorted(options.photos.glob("*.jpg")) if options.photos else pool.submit(_call, *pictures).result()
        small, large = (Bench(scratch / str(scale), scale, weights, photos, pool, baselines) for scale in (1, 10))
        print(f"{machine()}\n\n| Call | Large input | Seconds, small and large | Peak MB | Beside | Its seconds |")
        print("|---" * 6 + "|")
        for group in options.groups:
            for few, many in zip(GROUPS[group](small), GROUPS[group](large), strict=True):
                times = f"{few.measured.seconds:.2f}, {many.measured.seconds:.2f}"
                peaks = ", ".join(
                    f"{row.measured.peak_megabytes:.0f}" for row in (few, many) if row.measured.peak_megabytes
                )
                beside = f"{many.baseline} | {few.baseline_seconds:.2f}, {many.baseline_seconds:.2f}"
                print(f"| `{many.name}` | {many.amount} | {times} | {peaks} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
