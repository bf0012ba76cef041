"""BLEU, ROUGE-L and CIDEr-D as COCO's scorer computes them, and the results file that it reads."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from regionfeat.data.annotations.captions import image_name
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.io.files import write_json
from regionfeat.train.scoring.cider import CiderD

_BLEU_ORDERS = 4
# COCO's scorer adds these to each side of BLEU's ratios. They show where an order has no match at all.
_ABOVE, _BELOW = 1e-15, 1e-9
_ROUGE_BETA = 1.2


def score_captions(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> dict[str, float]:
    """Scores x100 for one candidate per image. CIDEr-D's frequencies come from these images, so one image gets 0."""
    pairs = list(zip(candidates, references, strict=True))
    scores = {
        **{f"bleu{order}": score for order, score in enumerate(_bleu(pairs), start=1)},
        "rouge_l": fmean(_rouge_l(*pair) for pair in pairs),
        "cider": float(CiderD(references).scores(candidates, range(len(pairs))).mean()),
    }
    return {name: 100 * score for name, score in scores.items()}


def write_results(path: str | os.PathLike[str], dataset: Dataset, captions: Mapping[str, str]) -> None:
    """Write COCO's results file. `captions` goes by the store's image ids, and the file by the annotations' own."""
    rows = dataset.examples(["image", "id"])
    names = dict(zip(rows["image"].to_pylist(), map(image_name, rows["id"].to_pylist()), strict=True))
    numbered = dataset.manifest.annotations.numbered_images
    results = [
        {"image_id": int(names[image]) if numbered else names[image], "caption": text}
        for image, text in captions.items()
    ]
    write_json(Path(path), results)


def _bleu(pairs: Sequence[tuple[Sequence[str], Sequence[Sequence[str]]]]) -> list[float]:
    length = sum(len(candidate) for candidate, _ in pairs)
    # Of two references equally close in length, the shorter counts.
    closest = sum(min((abs(len(r) - len(ours)), len(r)) for r in theirs)[1] for ours, theirs in pairs)
    brevity = math.exp(min(0, 1 - (closest + _BELOW) / (length + _ABOVE)))
    scores, product = [], 1.0
    for order in range(1, _BLEU_ORDERS + 1):
        matched = proposed = 0
        for candidate, references in pairs:
            ours, theirs = Counter(_grams(candidate, order)), [_grams(reference, order) for reference in references]
            matched += sum(min(times, max(other.count(gram) for other in theirs)) for gram, times in ours.items())
            proposed += ours.total()
        product *= (matched + _ABOVE) / (proposed + _BELOW)
        scores.append(brevity * product ** (1 / order))
    return scores


def _grams(words: Sequence[str], order: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(order)), strict=False))


def _rouge_l(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    # To COCO's scorer an empty caption is one empty word.
    ours, theirs = candidate or [""], [reference or [""] for reference in references]
    common = [_common_subsequence(ours, reference) for reference in theirs]
    precision = max(common) / len(ours)
    recall = max(length / len(reference) for length, reference in zip(common, theirs, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision) if precision else 0.0


def _common_subsequence(first: Sequence[str], second: Sequence[str]) -> int:
    """The longest one's length. A row of the usual table is one integer, with a zero bit wherever the row rises."""
    places: dict[str, int] = {}
    for place, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << place
    row = everywhere = (1 << len(first)) - 1
    for word in second:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & everywhere
    return len(first) - row.bit_count()
