"""Which answers a run can give."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from regionfeat.data.dataset.answers import NORMALISERS, trim_answer
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import read_json, read_text
from regionfeat.data.manifests.folders import DATASET, RUN, kind_name
from regionfeat.data.manifests.schemas import Match
from regionfeat.data.manifests.vocabulary import read_vocabulary


def leading_datasets(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Those that decide the answers: the first, with VQA's other splits if it is one of VQA's. The rest are extra."""
    first, *others = datasets
    is_vqa = [dataset.format == "vqa" for dataset in datasets]
    return [first, *(dataset for dataset, vqa in zip(others, is_vqa[1:], strict=True) if vqa and is_vqa[0])]


def commonest_answers(datasets: Sequence[Dataset], most: int, match: Match) -> list[str]:
    """By their count as a question's main answer. Each is spelt as it most often was."""
    counts: Counter[str] = Counter()
    for dataset in datasets:
        for block in dataset.example_blocks(["main_answer"]):
            counts.update(block["main_answer"].drop_null().to_pylist())
    ranked = sorted(counts, key=lambda answer: (-counts[answer], answer))
    totals: Counter[str] = Counter()
    for answer in ranked:
        totals[NORMALISERS[match](answer)] += counts[answer]
    spellings = _spellings(ranked, match)
    return [spellings[key] for key, _ in totals.most_common(most)]


def given_answers(paths: Sequence[Path], most: int, match: Match) -> list[str]:
    """The answers of runs and of list files, and then the commonest of any datasets."""
    datasets = [Dataset(path) for path in paths if kind_name(path) == DATASET.name]
    listed = [answer for path in paths if kind_name(path) != DATASET.name for answer in _read(path)]
    answers = list(_spellings(listed + commonest_answers(datasets, most, match), match).values())
    if not answers:
        raise RegionfeatError(f"{paths[0]} holds no answers")
    return answers


def _read(path: Path) -> list[str]:
    if path.is_dir():
        return read_vocabulary(path, RUN.read_manifest(path)).answers
    if path.suffix.lower() != ".json":
        return [line for line in read_text(path).split("\n") if line.strip()]
    document = read_json(path)
    answers = document.get("answers") if isinstance(document, dict) else document
    if not isinstance(answers, list) or not all(isinstance(answer, str | int) for answer in answers):
        raise RegionfeatError(f"{path} is not a JSON list of answers")
    return list(map(str, answers))


def _spellings(answers: Iterable[str], match: Match) -> dict[str, str]:
    """The first spelling of each answer, by its normal form."""
    spellings: dict[str, str] = {}
    for answer in answers:
        spellings.setdefault(NORMALISERS[match](answer), trim_answer(answer))
    return spellings
