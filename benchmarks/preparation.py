"""`regionfeat prepare` at VQA v2's size, beside spaCy's own time for the distinct questions."""

import argparse
import random
import tempfile
import time
from pathlib import Path

import spacy

from benchmarks import synthetic
from benchmarks.fairness import as_baseline, print_settings
from benchmarks.measuring import machine, time_command
from regionfeat.data.annotations.formats import read_annotations
from regionfeat.graphs.defaults import PARSER


def spliced(questions: list[str], count: int) -> list[str]:
    """Distinct questions of natural length: the first half of a real one, and the second half of another."""
    chance, sentences = random.Random(0), [question.split() for question in questions]
    texts: dict[str, None] = {}
    while len(texts) < count:
        first, second = chance.choices(sentences, k=2)
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(texts)


def spacy_seconds(texts: list[str]) -> float:
    started = time.perf_counter()
    for _ in spacy.load(PARSER, enable=["tok2vec", "parser"]).pipe(texts):
        pass
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, nargs="+", help="a few thousand real questions")
    parser.add_argument("--questions", type=int, default=450_000)
    options = parser.parse_args()
    print_settings()
    texts = spliced([q.text for q in read_annotations(options.annotations).questions], options.questions // 3)
    images = round(options.questions / synthetic.QUESTIONS_PER_IMAGE)

    with tempfile.TemporaryDirectory() as name:
        store = synthetic.write_store(Path(name, "store"), images, width=2)
        questions = synthetic.write_questions(Path(name, "questions.jsonl"), images, options.questions, texts)
        ours = time_command("prepare", store, questions, "--out", Path(name, "dataset"))

    alone = as_baseline(spacy_seconds, texts)
    print(f"{machine()}\n{options.questions:,} questions, {len(texts):,} distinct, on {images:,} images")
    print(f"prepare: {ours.seconds:.0f} s, {ours.peak_megabytes / 1000:.1f} GB")
    print(f"spaCy's parser alone: {alone:.0f} s; ratio {ours.seconds / alone:.2f}")


if __name__ == "__main__":
    main()
