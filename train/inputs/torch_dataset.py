"""A prepared dataset for any DataLoader. Examples lie in arrays, since a forked worker copies each object it reads."""

import logging
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.utils.data

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.word_columns import words_of_texts
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.manifests.schemas import Match
from regionfeat.graphs.scene import PREDICATES
from regionfeat.train.batch import PADDING, UNKNOWN
from regionfeat.train.inputs.answer_list import commonest_answers, given_answers
from regionfeat.train.inputs.example_batch import Example, collate_examples
from regionfeat.train.inputs.numbered_lists import NumberedLists, dictionary_encoded
from regionfeat.train.inputs.region_edges import RegionEdges
from regionfeat.train.inputs.targets import Targets
from regionfeat.train.inputs.vocabulary import Vocabulary, padded_words
from regionfeat.train.settings import Settings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetVocabulary:
    """What the numbers in a batch stand for: each is a place in one of these lists."""

    words: list[str] = field(repr=False)  # padding, an unknown word, and then the rest
    answers: list[str] = field(repr=False)  # the columns of `targets`
    predicates: list[str]  # for `edge_type`; the first is an unknown one
    dependencies: list[str] = field(repr=False)  # padding, an unknown relation, and then the rest
    match: Match
    tokeniser: int

    def decode(self, words: torch.Tensor | Sequence[int]) -> list[str]:
        """The words of one row, (T,), without its padding."""
        return [self.words[number] for number in map(int, words) if number != PADDING]


class TorchDataset(torch.utils.data.Dataset[Example]):
    """Made by `torch_dataset`. Examples are in the order of `dataset.examples()`."""

    collate = staticmethod(collate_examples)

    def __init__(
        self,
        dataset: Dataset,
        table: pa.Table,
        edges: RegionEdges | None,
        vocabulary: DatasetVocabulary,
        regions: int | None,
    ) -> None:
        self.dataset, self.vocabulary, self.feature_width = dataset, vocabulary, dataset.store.feature_width
        self._edges, self._most_regions = edges, regions
        self._image_ids = dataset.images(["image"])["image"].combine_chunks()
        self._image_of = pc.index_in(table["image"], self._image_ids).to_numpy()
        self._ids, self._texts = table["id"].combine_chunks(), table["text"].combine_chunks()

        numbering = Vocabulary(vocabulary.words, vocabulary.answers, vocabulary.match, vocabulary.tokeniser)
        self._words = numbering.number_words(table["words"])
        self._lengths = pc.list_value_length(table["words"]).to_numpy().clip(min=1)  # as in `padded_words`
        self._targets = Targets(table, numbering) if "answers" in table.column_names else None
        self._trees = None
        if "heads" in table.column_names:
            numbers = {name: number for number, name in enumerate(vocabulary.dependencies)}
            dependencies = NumberedLists(table["dependencies"], lambda name: numbers.get(name, UNKNOWN))
            self._trees = table["heads"].combine_chunks(), dependencies
        if edges:
            edges.renumber(vocabulary.predicates)

    def __len__(self) -> int:
        return len(self._image_of)

    def __repr__(self) -> str:
        return f"TorchDataset({str(self.dataset.path)!r}, {len(self):,} examples)"

    def __getitem__(self, index: int) -> Example:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Example]:
        """What a DataLoader calls, with a whole batch's indices."""
        rows = np.array(list(map(self._row, indices)), np.int64)
        images, lengths = self._image_of[rows], self._lengths[rows]
        ids, texts = self._ids.take(rows).to_pylist(), self._texts.take(rows).to_pylist()
        image_ids = self._image_ids.take(images).to_pylist()
        words = padded_words(self._words, rows, longest := lengths.max(initial=1))
        targets = self._targets.dense(rows, torch.device("cpu")).numpy() if self._targets else None
        if self._trees:
            heads, dependencies = self._trees[0].take(rows).to_pylist(), padded_words(self._trees[1], rows, longest)

        self.dataset.store.fetch(image_ids, graphs=False)
        examples = []
        for place, length in enumerate(lengths):
            record = self.dataset.store.regions_alone(image_ids[place])
            kept = record.best_rows(self._most_regions)
            edge_index, edge_type = self._edges.among(images[place], kept, len(record)) if self._edges else (None, None)
            example = Example(
                id=ids[place],
                image_id=image_ids[place],
                text=texts[place],
                features=record.features[kept],
                boxes=record.boxes[kept],
                size=(record.width, record.height),
                words=words[place, :length],
                targets=None if targets is None else targets[place],
                heads=np.array(heads[place] or [0]) if self._trees else None,
                dependencies=dependencies[place, :length] if self._trees else None,
                edge_index=edge_index,
                edge_type=edge_type,
            )
            examples.append(example)
        return examples

    def _row(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no example {index} among the {len(self):,} of {self.dataset.path}")
        return int(index) % len(self)


def torch_dataset(
    path: str | os.PathLike[str],
    vocabulary: DatasetVocabulary | None = None,
    *,
    regions: int | None = None,
    answers: Paths = (),
    most_answers: int = Settings.most_answers,
    edges: bool = True,
) -> TorchDataset:
    """A dataset's questions or captions with their regions, for a DataLoader whose `collate_fn` is its `collate`.

    Args:
        path: a prepared dataset.
        vocabulary: that of the training split, so that numbers mean the same in both. By default it is this dataset's.
        regions: keep only so many of each image's best regions, and the edges between them.
        answers: list files, runs or datasets that fix a new vocabulary's answers. By default, this dataset's commonest.
        most_answers: how many of the commonest.
        edges: False leaves the scene graphs unread.
    """
    for name, count in (("regions", regions), ("most_answers", most_answers)):
        if count is not None and (not isinstance(count, int | np.integer) or count < 1):
            raise SettingError(f"{name} must be a whole number from 1, not {count!r}")
    if not isinstance(vocabulary, DatasetVocabulary | None):
        raise SettingError(f"vocabulary must be another torch_dataset's .vocabulary, not a {type(vocabulary).__name__}")
    if vocabulary and answers:
        raise SettingError("a vocabulary has its answers already; pass `answers` with the training split alone")
    dataset = Dataset(path)
    _ = dataset.store  # which refuses a stale dataset
    for gap in dataset.gaps:
        _log.warning("Partial data: %s: %s", dataset.path.resolve().name, gap)

    table = _read_examples(dataset, vocabulary.tokeniser if vocabulary else dataset.tokeniser)
    region_edges = RegionEdges(dataset) if edges and not dataset.has_annotated_graphs() else None
    if vocabulary is None:
        vocabulary = _vocabulary_of(dataset, table, region_edges, answers, most_answers)
    if "answers" in table.column_names and not vocabulary.answers:
        raise SettingError(f"{dataset.path} has answers, and this vocabulary has none; pass a training split's")
    return TorchDataset(dataset, table, region_edges, vocabulary, regions)


def _read_examples(dataset: Dataset, tokeniser: int) -> pa.Table:
    """Only the columns that the dataset has something in."""
    columns = ["id", "image", "text", "words"]
    if dataset.task == "answering" and dataset.has_answers():
        columns += ["answers", "credits"]
    if dataset.manifest.preparation.parser:
        columns += ["heads", "dependencies"]
    blocks = []
    for block in dataset.example_blocks(columns):
        compact = {name: block[name] for name in columns}
        if tokeniser != dataset.tokeniser:
            compact["words"] = words_of_texts(block["text"], dataset.task, tokeniser)
            if "heads" in compact and compact["words"].to_pylist() != block["words"].to_pylist():
                raise RegionfeatError(
                    f"the dependency trees of {dataset.path} are of another version's words than this vocabulary's. "
                    "Prepare both datasets again with --overwrite"
                )
        for name in compact.keys() & {"words", "answers", "dependencies"}:
            compact[name] = dictionary_encoded(compact[name])
        blocks.append(pa.table(compact))
    return pa.concat_tables(blocks).combine_chunks()


def _vocabulary_of(
    dataset: Dataset, table: pa.Table, edges: RegionEdges | None, answers: Paths, most_answers: int
) -> DatasetVocabulary:
    if dataset.task == "captioning":
        if answers:
            raise SettingError(f"{dataset.path} holds captions, which have no answers")
        text = Vocabulary.of_captions(table, fewest_uses=1)
    elif answers:
        text = Vocabulary.of(table, set(), given_answers(as_paths(answers), most_answers, dataset.match))
    else:
        text = Vocabulary.of(table, set(), commonest_answers([dataset], most_answers, dataset.match))
    predicates = set(edges.predicates if edges else ())
    if dataset.manifest.preparation.scene_graphs == "geometric":  # so that all such datasets number them alike
        predicates.update(PREDICATES)
    has_trees = "dependencies" in table.column_names
    dependencies = pc.list_flatten(table["dependencies"]).unique().to_pylist() if has_trees else []
    padding, unknown = text.words[PADDING], text.words[UNKNOWN]
    return DatasetVocabulary(
        text.words,
        text.answers,
        [unknown, *sorted(predicates)],
        [padding, unknown, *sorted(dependencies)],
        dataset.match,
        dataset.tokeniser,
    )
