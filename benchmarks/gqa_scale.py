"""The time and memory of each command at the shape of GQA's `train_all`. Its files take 12 GB of disk."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import synthetic
from benchmarks.measuring import machine, time_command

_QUESTIONS_PER_IMAGE, _FILES, _ONE_BALANCED_IN = 190, 10, 15
_WORDS, _ANSWERS = [f"w{number}" for number in range(3000)], [f"answer{number}" for number in range(1850)]
_STEP = {"operation": "relate", "dependencies": [0], "argument": "furniture,to the left of,s (1234567)"}
_UNREAD = {  # which is most of a published record
    "semantic": [_STEP] * 3,
    "entailed": ["01234567"] * 4,
    "equivalent": ["01234567"] * 2,
    "groups": {"global": "furniture", "local": "14-table_to the left of,s"},
    "semanticStr": "select: table (1234567)->relate: furniture,to the left of,s (1234567) [0]->query: name [1]",
    "annotations": {"answer": {"0": "1234567"}, "question": {"3": "1234567"}, "fullAnswer": {"1": "1234567"}},
    "types": {"detailed": "categoryRelS", "semantic": "rel", "structural": "query"},
    "fullAnswer": "The piece of furniture is a chair.",
}


def write_questions(folder: Path, count: int, images: int) -> Path:
    """Of nine words each, and nearly all distinct."""
    folder.mkdir()
    chance, unread = random.Random(0), json.dumps(_UNREAD)[:-1]
    endings = [" ".join(chance.choices(_WORDS, k=3)) for _ in range(100_000)]
    for part in range(_FILES):
        numbers = range(part * count // _FILES, (part + 1) * count // _FILES)
        with (folder / f"train_all_questions_{part}.json").open("w") as file:
            for number in numbers:
                file.write(
                    f'{", " if number > numbers[0] else "{"}"{number:08}": {unread}, '
                    f'"question": "Which kind of {chance.choice(endings)} is {chance.choice(_ANSWERS)} near?", '
                    f'"answer": "{chance.choice(_ANSWERS)}", "imageId": "{chance.randrange(images):012}.jpg", '
                    f'"isBalanced": {"false" if number % _ONE_BALANCED_IN else "true"}}}'
                )
            file.write("}")
    return folder


def some_seconds_after(appears: Path, seconds: float) -> Callable[[], bool]:
    return lambda: appears.exists() and time.time() - appears.stat().st_mtime > seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=14_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which the inputs are kept for the next time")
    options = parser.parse_args()
    print(machine())

    def report(what: str, *command: object, until: Callable[[], bool] | None = None) -> None:
        run = time_command(*command, until=until)
        print(f"{what}: {run.seconds:.0f} s, {run.peak_megabytes / 1000:.2f} GB", flush=True)

    with tempfile.TemporaryDirectory() as name:
        out, images = Path(name), options.questions // _QUESTIONS_PER_IMAGE
        store, full, few = ((options.keep or out) / folder for folder in ("store", "all-questions", "few-questions"))
        if not store.exists():
            synthetic.write_store(store, images, width=2)
            write_questions(full, options.questions, images)
            write_questions(few, 5000, images)
        report("prepare --parser none", "prepare", store, full, "--parser", "none", "--out", out / "full")
        begun = some_seconds_after(out / "stopped/vocabulary.json", 20)
        report(
            "train, to 20 s after its start",
            "train",
            out / "full",
            "--head",
            "topdown",
            "--out",
            out / "stopped",
            until=begun,
        )
        time_command("prepare", store, few, "--parser", "none", "--out", out / "few")
        time_command("train", out / "few", "--head", "topdown", "--epochs", 1, "--set", "width=8", "--out", out / "run")
        report("evaluate, with a head 8 wide", "evaluate", out / "run", out / "full")
        begun = some_seconds_after(out / "export/part-00000.parquet", 20)
        report(
            "export, to 20 s after its first part",
            "export",
            out / "full",
            "--format",
            "parquet",
            "--out",
            out / "export",
            until=begun,
        )


if __name__ == "__main__":
    main()
