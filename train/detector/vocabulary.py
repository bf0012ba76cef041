"""From annotators' words to classes, cleaned as the original's `setup_vg.py` cleans them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.io.files import read_text, replacing
from regionfeat.data.regions import Labels
from regionfeat.extract.weights.finding import read_labels

FILES = ("objects_vocab.txt", "attributes_vocab.txt")

_ADJECTIVES = {
    *("white", "black", "blue", "green", "red", "brown", "yellow", "orange", "gray", "grey", "pink", "silver"),
    *("small", "large", "tall", "long", "dark", "wooden", "metal"),
}


class Vocabulary(NamedTuple):
    """The classes' names, and the class of each name or synonym."""

    labels: Labels
    object_ids: dict[str, int]
    attribute_ids: dict[str, int]

    def write(self, folder: Path) -> None:
        for file, names, ids in zip(FILES, _names(self.labels), (self.object_ids, self.attribute_ids), strict=True):
            lines = [[name] for name in names]
            for word, number in ids.items():
                if word != names[number].lower():
                    lines[number].append(word)
            with replacing(folder / file) as temporary:
                temporary.write_text("".join(",".join(line) + "\n" for line in lines), encoding="utf-8")


def cleaned(image: AnnotatedImage) -> list[tuple[str, list[str]]]:
    """Each box's name and attributes. Only free text is taken apart: a category called "red panda" stays whole."""
    free_text = image.naming == "visual-genome"
    boxes = []
    for name, phrases in zip(image.names, image.attributes, strict=True):
        name, attributes = _one_line(name), [_one_line(phrase) for phrase in phrases]
        if free_text:
            attributes = [part for phrase in attributes for part in _conjuncts(phrase)]
            *leading, last = name.split(" ")
            if _ADJECTIVES.issuperset(leading):
                name, attributes = last, leading + attributes
        boxes.append((name, list(dict.fromkeys(filter(None, attributes)))))
    return boxes


def commonest_words(images: Iterable[AnnotatedImage], objects: int, attributes: int) -> Vocabulary:
    """Attributes are counted on the boxes that are kept."""
    boxes = [box for image in images for box in cleaned(image) if box[0]]
    object_ids = _commonest((name for name, _ in boxes), objects)
    attribute_ids = _commonest((word for name, words in boxes if name in object_ids for word in words), attributes)
    return Vocabulary(Labels(tuple(object_ids), tuple(attribute_ids)), object_ids, attribute_ids)


def read_vocabulary(folder: Path) -> Vocabulary:
    labels = read_labels(folder)
    objects, attributes = (_synonyms(folder / file, names) for file, names in zip(FILES, _names(labels), strict=True))
    return Vocabulary(labels, objects, attributes)


def _names(labels: Labels) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return labels.objects, labels.attributes


def _one_line(text: str) -> str:
    """A vocabulary file gives commas and line ends meanings of their own."""
    return " ".join(text.replace(",", " ").split())


def _conjuncts(phrase: str) -> list[str]:
    return [phrase] if phrase == "black and white" else phrase.split(" and ")


def _commonest(words: Iterable[str], most: int) -> dict[str, int]:
    counts = Counter(words)
    return {word: number for number, word in enumerate(sorted(counts, key=lambda word: (-counts[word], word))[:most])}


def _synonyms(path: Path, names: tuple[str, ...]) -> dict[str, int]:
    if not names:
        return {}
    lines = [line for line in read_text(path).lower().splitlines() if line.strip()][-len(names) :]
    synonyms = {word.strip(): number for number, line in enumerate(lines) for word in line.split(",") if word.strip()}
    return synonyms | {name.lower(): number for number, name in enumerate(names)}
