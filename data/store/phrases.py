"""What a phrase such as "red car" or "man riding horse" can mean, in a store's labels."""

import difflib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.regions import Labels
from regionfeat.data.store.postings import NONE

_ARTICLES = ("a", "an", "the")
_MOST_WORDS = 20
_NEAREST_SHOWN = 5


class Meaning(NamedTuple):
    """Label ids, or `NONE`. One with a predicate is a relation from `thing` to `target`."""

    thing: int
    attribute: int = NONE
    predicate: str = ""
    target: int = NONE


def meanings(phrase: str, labels: Labels) -> list[Meaning]:
    """All of them: "orange" is a fruit and a colour. Any words between two objects are taken for a predicate."""
    words = _words(phrase)
    if not 0 < len(words) <= _MOST_WORDS:
        raise SettingError('give a label such as "dog", "red car" or "man riding horse"')
    things, attributes = _ids_by_name(labels.objects), _ids_by_name(labels.attributes)

    def named(ids: dict[str, list[int]], start: int, end: int | None = None) -> list[int]:
        return ids.get(" ".join(words[start:end]), [])

    found = [Meaning(thing) for thing in named(things, 0)]
    found += [Meaning(NONE, attribute) for attribute in named(attributes, 0)]
    for cut in range(1, len(words)):
        found += itertools.starmap(Meaning, itertools.product(named(things, cut), named(attributes, 0, cut)))
    for start, end in itertools.combinations(range(1, len(words)), 2):
        for subject, target in itertools.product(named(things, 0, start), named(things, end)):
            found.append(Meaning(subject, NONE, " ".join(words[start:end]), target))
    if not found:
        raise RegionfeatError(_unknown(words, things, attributes))
    return found


@lru_cache(4096)
def predicate_stem(predicate: str) -> str:
    """The same for "ride", "rides" and "riding a", since graphs spell a predicate as their head was taught it."""
    text = re.sub(r"^(on|to) (?=left|right)", "", " ".join(_words(predicate)))
    for pattern, plain in (
        (r"^(has|having)\b", "have"),
        (r"^lying\b", "lie"),
        (r"\B(ing|s)\b", ""),
        (r"\B(ed|e)\b", ""),
        (r"(\w)\1\b", r"\1"),
    ):
        text = re.sub(pattern, plain, text)
    return text


def nearest(text: str, names: Iterable[str]) -> str:
    return ", ".join(difflib.get_close_matches(text, sorted(set(names)), _NEAREST_SHOWN, cutoff=0))


def _words(text: str) -> list[str]:
    words = re.sub("[-_]", " ", text.casefold()).split()
    return [word for word in words if word not in _ARTICLES] or words


def _ids_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    ids = defaultdict(list)
    for number, name in enumerate(names):
        ids[" ".join(_words(name))].append(number)
    return ids


def _unknown(words: list[str], things: dict[str, list[int]], attributes: dict[str, list[int]]) -> str:
    """Names the word that is most likely at fault. Those in the middle may be a predicate."""
    names, phrase = [*things, *attributes], " ".join(words)
    known = {word for name in names for word in name.split()}
    culprit = next((word for word in (words[-1], words[0]) if word not in known), phrase)
    forms = " Give an object, an attribute, one of each, or two objects with a predicate between them."
    problem = f"the store has no label {culprit!r}{'' if attributes or len(words) != 2 else ', and no attributes'}."
    return f"{problem}{forms if ' ' in culprit else ''} The nearest are: {nearest(culprit, names)}"
