import os
import random
import shutil
import sys
from collections import defaultdict

import numpy as np
import pytest

from regionfeat.data.annotations.formats import read_annotations
from regionfeat.data.dataset.words import caption_text, caption_tokens
from regionfeat.train.scoring import java_scores
from regionfeat.train.scoring.caption_metrics import score_captions
from regionfeat.train.scoring.cider import CiderD

pytest.importorskip("pycocoevalcap")
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="java is not on PATH")


def as_coco(candidates, references):
    truths = {row: [" ".join(reference) for reference in image] for row, image in enumerate(references)}
    return truths, {row: [" ".join(candidate)] for row, candidate in enumerate(candidates)}


def coco_scores(candidates, references):
    captions = as_coco(candidates, references)
    scores = {f"bleu{n}": score for n, score in enumerate(Bleu(4).compute_score(*captions)[0], start=1)}
    scores |= {"rouge_l": Rouge().compute_score(*captions)[0], "cider": Cider().compute_score(*captions)[0]}
    return {name: 100 * score for name, score in scores.items()}


def random_captions(seed, images, longest):
    """Candidates have words that no reference has, and either side may be empty."""
    chance = random.Random(seed)

    def sentence(words):
        return chance.choices(words, k=chance.randint(0, longest))

    references = [[sentence("aabcde") for _ in range(chance.randint(1, 6))] + [["a"]] for _ in range(images)]
    return [sentence("aaabbcdexy") for _ in references], references


def hold_one_out(images):
    return [image[0] for image in images], [image[1:] for image in images]


def tokenised(images):
    return [[caption_tokens(text) for text in image] for image in images]


def penn_tokenised(images):
    lines = PTBTokenizer().tokenize({row: [{"caption": text} for text in image] for row, image in enumerate(images)})
    return [[line.split() for line in image] for image in lines.values()]


@pytest.fixture(scope="module")
def flickr(real_data):
    images = defaultdict(list)
    for caption in read_annotations([real_data / "flickr8k/Flickr8k.token.txt"]).questions:
        images[caption.image].append(caption.text)
    return list(images.values())


@pytest.mark.parametrize(("images", "longest"), [(60, 14), (40, 3), (5, 1), (1, 9), (3, 80), (4, 0)])
def test_scores_equal_pycocoevalcaps_on_random_tokens(images, longest):
    captions = random_captions(longest, images, longest)
    assert score_captions(*captions) == pytest.approx(coco_scores(*captions), abs=1e-6)


def test_the_reward_keeps_the_whole_sets_frequencies_in_any_batch():
    (first, references), (second, _) = random_captions(0, 50, 12), random_captions(1, 50, 12)
    expected = [Cider().compute_score(*as_coco(candidates, references))[1] for candidates in (first, second)]
    picks = [(sample, image) for image in (41, 3, 17, 3, 49, 0) for sample in (0, 1)]
    reward = CiderD(references)
    scores = reward.scores([(first, second)[sample][image] for sample, image in picks], [image for _, image in picks])
    np.testing.assert_allclose(scores, [expected[sample][image] for sample, image in picks], atol=1e-12)
    assert scores.any()
    assert reward.scores([[], ["unseen", "<end>"]], [0, 1]).tolist() == [0, 0]
    assert reward.scores([], []).shape == (0,)


def test_scores_equal_pycocoevalcaps_on_flickr8k(flickr):
    captions = hold_one_out(tokenised(flickr))
    assert score_captions(*captions) == pytest.approx(coco_scores(*captions), abs=1e-6)


@needs_java
def test_scores_from_raw_text_are_close_to_pycocoevalcaps(flickr):
    theirs = coco_scores(*hold_one_out(penn_tokenised(flickr)))
    assert score_captions(*hold_one_out(tokenised(flickr))) == pytest.approx(theirs, abs=0.3)


def test_flickr8k_captions_survive_being_written_out(flickr):
    captions = [words for image in tokenised(flickr) for words in image]
    assert [words for words in captions if caption_tokens(caption_text(words)) != words] == []


@needs_java
def test_tokens_equal_the_penn_tokenisers():
    texts = [
        "A man's dog isn't here, and they're gone; can't won't cannot gonna.",
        "A black-and-white T-shirt and/or a 3-year-old boy w/ a b&w photo at AT&T.",
        "The dogs' bowls (two) [x] cost $5.50 or 50% #1 & more @ 3:30 p.m. in the U.S.",
        "\"Stop\" sign -- a 'quoted' word... wow!! ok!",
        "St. Patrick's day, Mr. J. Smith etc. vs. no. 5",
        "A dog.A cat,a bird. 1,000 people 1/2 2.5-inch 10am 1950's '80s o'clock rock 'n' roll",
        "A man 's café \u201ccurly\u201d it\u2019s \u2014 ma'am, mid - air\u2026",
    ]
    assert tokenised([texts]) == penn_tokenised([texts])


@needs_java
@pytest.mark.skipif(not os.environ.get("REGIONFEAT_TEST_METEOR"), reason="slow; set REGIONFEAT_TEST_METEOR=1")
def test_meteor_equals_pycocoevalcaps(flickr):
    candidates, references = hold_one_out(tokenised(flickr[:100]))
    candidates[3], references[5], references[6][0] = [], references[5][:1], ["café"]
    expected = 100 * Meteor().compute_score(*as_coco(candidates, references))[0]
    assert java_scores.java_scores(candidates, references)["meteor"] == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def score_with_java(tmp_path, monkeypatch):
    """Scores with a Python program in Java's place, and empty files in the jars'."""

    def score(program, jars=(java_scores._METEOR, java_scores._SPICE)):
        for jar in jars:
            (tmp_path / jar).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / jar).touch()
        if program:
            (tmp_path / "java").write_text(f"#!{sys.executable}\nimport json, sys, time\n{program}\n")
            (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(java_scores, "_package_folder", lambda: tmp_path)
        return java_scores.java_scores([["a", "dog"], []], [[["a", "cat"]], [["one"], ["two"]]])

    return score


def test_each_java_score_needs_all_of_its_files(score_with_java, capfd, caplog):
    program = """
if "-out" in sys.argv:
    json.dump([{"scores": {"All": {"f": f}}} for f in (0.25, 0)], open(sys.argv[sys.argv.index("-out") + 1], "w"))
print(0.5)"""
    assert score_with_java(None) == {}
    assert score_with_java(program) == {"meteor": 50}
    assert score_with_java(program, java_scores._CORENLP) == {"meteor": 50, "spice": 12.5}
    assert (capfd.readouterr().out, caplog.messages) == ("", [])


@pytest.mark.parametrize(
    ("program", "seconds", "cause"),
    [
        ("sys.exit('Picked up options\\nOutOfMemoryError: heap\\n  at Main')", 60, "status 1 (OutOfMemoryError: heap)"),
        ("print('usage')", 60, "no score"),
        ("time.sleep(60)", 0, "had not finished"),
    ],
)
def test_a_failing_java_is_one_warning(score_with_java, monkeypatch, capfd, caplog, program, seconds, cause):
    monkeypatch.setattr(java_scores, "_SECONDS_TO_START", seconds)
    assert score_with_java(program) == {}
    [message] = caplog.messages
    assert cause in message
    assert "\n" not in message
    assert capfd.readouterr().out == ""
