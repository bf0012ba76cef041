import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from regionfeat.data.dataset.answers import normalise_answer
from regionfeat.train.batch import UNKNOWN
from regionfeat.train.inputs.targets import Targets
from regionfeat.train.inputs.vocabulary import Vocabulary, padded_words
from regionfeat.train.scoring.accuracy import answer_scores
from regionfeat.train.scoring.wups import Wups

# Made-up cases. Each accuracy is from GT-Vision-Lab/VQA's vqaEval.py at a013f00, run unchanged on Python 2.7.
VERDICTS = list(map(json.loads, Path(__file__).with_name("vqa_verdicts.jsonl").read_text().splitlines()))


def score(prediction, references):
    return answer_scores([prediction], pa.table({"answers": [references], "credits": [None]}), "vqa")[0]


@pytest.mark.parametrize("matches", range(11))
def test_credit_is_the_mean_over_leaving_one_out(matches):
    references = ["cat"] * matches + [f"other {n}" for n in range(10 - matches)]
    others = [references[:n] + references[n + 1 :] for n in range(10)]
    assert score("cat", references) == pytest.approx(sum(min(1, rest.count("cat") / 3) for rest in others) / 10)


@pytest.mark.parametrize("case", VERDICTS, ids=lambda case: case["prediction"])
def test_accuracy_is_the_official_scorers(case):
    references = [answer for answer, people in case["answers"].items() for _ in range(people)]
    assert 100 * score(case["prediction"], references) == pytest.approx(case["accuracy"])


def test_nothing_is_normalised_when_ten_people_agree():
    assert (score("two", ["2"] * 10), score("two", ["2"] * 9 + ["3"])) == (0, 1)


def test_one_reference_is_an_exact_match():
    assert (score("Two", ["two"]), score("three", ["two"])) == (1, 0)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The T-shirt!", "t shirt"),
        ("1,000-ish", "1000ish"),
        ("a.m. 1.5", "am 1.5"),
        ("None, dont", "0 don't"),
        ("3:30", "3:30"),
    ],
)
def test_normaliser(answer, expected):
    assert normalise_answer(answer) == expected


def test_the_vocabulary_takes_any_spelling_of_its_answers():
    vocabulary = Vocabulary.of(pa.table({"words": [["b", "a"]]}), set(), ["two", "cat"])
    counts, numbers = vocabulary.number_answers(pa.chunked_array([[["2", "emu"], ["A cat"]]])).take(np.array([1, 0]))
    assert (counts.tolist(), numbers.tolist()) == ([1, 2], [1, 0, -1])
    encoded = padded_words(vocabulary.number_words(pa.chunked_array([[["a", "z", "b"]], [[]]])), np.arange(2), 2)
    assert encoded.tolist() == [[vocabulary.words.index("a"), UNKNOWN], [UNKNOWN, 0]]


def test_soft_labels_are_the_targets_and_the_scores():
    table = pa.table(
        {
            "answers": [["kite", "Bird", "emu"], ["kite"] * 2 + ["emu"] * 8, [], ["bird"]],
            "credits": pa.array([[1, 0.3, 0.6], None, [], [0.9]], pa.list_(pa.float32())),
        }
    )
    targets = Targets(table, Vocabulary([], ["kite", "bird"], "vqa", 2))
    expected = np.array([[0, 0.9], [1, 0.3], [0, 0], [0.6, 0]])
    assert targets.dense(np.array([3, 0, 2, 1]), torch.device("cpu")).numpy() == pytest.approx(expected)
    assert targets.means.best == pytest.approx(2.5 / 4)
    assert answer_scores(["bird", "kite", "kite", "kite"], table, "table") == pytest.approx([0.3, 0.6, 0, 0])


def test_wups_follows_its_definition():
    class Sense(str):
        def wup_similarity(self, other):
            return {"cd": 0.92, "ct": 0.5}.get("".join(sorted(self[0] + other[0])))

    wups = Wups(SimpleNamespace(synsets=lambda word, pos: [] if word == "xyzzy" else [Sense("x"), Sense(word)]))
    assert wups("xyzzy", ["xyzzy"], 0.9) == 1
    assert wups("xyzzy", ["cat"], 0.0) == 0
    assert wups("cat", ["dog"], 0.9) == pytest.approx(0.92)
    assert [wups("cat", ["table"], threshold) for threshold in (0.9, 0.0)] == pytest.approx([0.05, 0.5])
    assert wups("cat", ["dog, table"], 0.0) == pytest.approx(0.92 * 0.5)
