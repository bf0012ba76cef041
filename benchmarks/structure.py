"""Whether HAN uses structure: GENERATED questions over VRD's true scene graphs, with walks of 3 nodes and of 1."""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import regionfeat
from benchmarks import synthetic
from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.graphs.relations.predicates import in_english
from regionfeat.train.relations.corpus import read_related_images


def questions_on(image: AnnotatedImage) -> Iterator[tuple[str, str]]:
    """Such as "What is the person wearing?", where the graph has one answer."""
    answers = defaultdict(set)
    for subject, predicate, target, _ in image.relations:
        answers[f"What is the {image.names[subject]} {in_english(predicate)}?"].add(image.names[target])
    return ((question, min(found)) for question, found in answers.items() if len(found) == 1)


def as_gqa_writes_it(image: AnnotatedImage) -> dict[str, object]:
    relations = defaultdict(list)
    for subject, predicate, target, _ in image.relations:
        relations[subject].append({"name": in_english(predicate), "object": str(target)})
    return {"objects": {row: {"name": name, "relations": relations[row]} for row, name in enumerate(image.names)}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vrd", type=Path, help="the folder with annotations_train.json and annotations_test.json")
    parser.add_argument("--questions", type=int, default=8000, help="to train on")
    options = parser.parse_args()
    splits = {name: read_related_images(options.vrd / f"annotations_{name}.json") for name in ("train", "test")}
    images = [(split, image) for split, held in splits.items() for image in held]
    graphs = {f"{number:012}.jpg": as_gqa_writes_it(image) for number, (_, image) in enumerate(images)}
    rows = [
        {"image": name, "question": question, "answer": answer, "split": split}
        for name, (split, image) in zip(graphs, images, strict=True)
        for question, answer in questions_on(image)
    ]
    training = random.Random(0).sample([row for row in rows if row["split"] == "train"], options.questions)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = synthetic.write_store(folder / "store", len(images), width=2)  # whose features are never read
        (folder / "graphs.json").write_text(json.dumps(graphs))
        (folder / "rows.json").write_text(json.dumps(training + [row for row in rows if row["split"] == "test"]))
        for length in (3, 1):
            for split in splits:
                choices = {"split": split, "scene_graphs": folder / "graphs.json", "walk_length": length}
                regionfeat.prepare_dataset(store, folder / "rows.json", folder / f"{split}{length}", **choices)
            settings = {"visual": False, "width": 128}
            regionfeat.train_head(folder / f"train{length}", "han", folder / f"run{length}", settings=settings)
            scores = regionfeat.evaluate_run(folder / f"run{length}", folder / f"test{length}")
            print(f"Walks of {length}: {scores['accuracy']}% of {scores['examples']:,} generated questions", flush=True)


if __name__ == "__main__":
    main()
