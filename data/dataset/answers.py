"""When two answers are one, for vocabularies, targets and scores: exactly, or as the official VQA scorer has it."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from regionfeat.data.manifests.schemas import Match

_FINAL_STOP = re.compile("(?<=.)[.\u3002\uff0e\u0964\u06d4]$")  # also as Chinese, Japanese, Hindi and Urdu write it
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {"none": "0"} | {word: str(value) for value, word in enumerate(_NUMBERS.split())}
_ARTICLES = ("a", "an", "the")
_MOST_STOPS = 32  # The official scorer passes a flag of this value where a count belongs.

# The contractions whose apostrophe is put back, by ending.
_CONTRACTED = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}
_RESTORED = (
    {"somebody'd": "somebodyd"}
    | {  # That first entry is the wrong way round in the official table too.
        word[:index] + word[index + 1 :]: word
        for ending, stems in _CONTRACTED.items()
        for word in (stem + ending for stem in stems.split())
        for index, character in enumerate(word)
        if character == "'"
    }
)


def trim_answer(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=1 << 18)
def normalise_answer(answer: str) -> str:
    """Lower case, with punctuation and articles dropped, small numbers as digits and apostrophes restored."""
    original = text = trim_answer(answer)
    has_grouped_digits = re.search(r"\d,\d", original) is not None
    for mark in _MARKS:
        if mark in original:
            dropped = has_grouped_digits or f"{mark} " in original or f" {mark}" in original
            text = text.replace(mark, "" if dropped else " ")
    words = re.sub(r"\.(?!\d)", "", text, count=_MOST_STOPS).lower().split()
    return " ".join(_DIGITS.get(word) or _RESTORED.get(word, word) for word in words if word not in _ARTICLES)


@lru_cache(maxsize=1 << 18)
def exact_answer(answer: str) -> str:
    """Without letter case, outer spaces and a final stop."""
    return _FINAL_STOP.sub("", unicodedata.normalize("NFC", trim_answer(answer)).lower()).rstrip()


NORMALISERS: dict[Match, Callable[[str], str]] = {"exact": exact_answer, "vqa": normalise_answer}


def finest(rules: Iterable[Match]) -> Match:
    """The rule that takes no two answers for one that any of these tells apart."""
    return "exact" if "exact" in rules else "vqa"


def spelt_for(format: str, answer: str) -> str:
    """The answer as that data set writes its own. VQA's and GQA's servers would mark "White." wrong for "white"."""
    if format == "vqa" and normalise_answer(answer).isdecimal() and not answer[0].isdecimal():
        return normalise_answer(answer)
    if format in ("vqa", "gqa") and answer.count(".") == answer.endswith("."):  # "u.s." keeps its stops
        answer = answer.removesuffix(".")
    return answer.lower() if format in ("vqa", "gqa") else answer
