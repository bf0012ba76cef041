"""The questions of one or more datasets, and reading batches of them. Features stay on disk until needed."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.word_columns import words_of_texts
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.prefetch import look_ahead
from regionfeat.data.regions import Regions
from regionfeat.extract.hardware import share_of_cores
from regionfeat.train.batch import PADDING, UNKNOWN, Batch
from regionfeat.train.inputs.collate import pad
from regionfeat.train.inputs.graphs import SceneGraphs, no_graphs, question_graphs
from regionfeat.train.inputs.image_source import ImageSource
from regionfeat.train.inputs.numbered_lists import Rows, dictionary_encoded, narrowed
from regionfeat.train.inputs.targets import Targets
from regionfeat.train.inputs.vocabulary import Vocabulary, padded_words
from regionfeat.train.settings import Settings

BLIND_FEATURE_WIDTH = 1  # a blind head sees the same one-number region in every image

_MOST_READING_THREADS = {"cpu": 2, "cuda": 4}
# More of one image's questions in a batch would save little more time, and would make the gradient noisier.
_MOST_TOGETHER = 8
_BLANK = Regions("", 1, 1, np.ones((1, BLIND_FEATURE_WIDTH), np.float32), np.array([[0, 0, 1, 1]], np.float32))
_WORDS_PER_LABEL = 3

_log = logging.getLogger(__name__)


def read_examples(datasets: Sequence[Dataset], settings: Settings, tokeniser: int | None = None) -> pa.Table:
    """One table of all their questions. `image_row` counts through their `images` tables, one after another.

    Words are those of one version of the `tokeniser`, by default the first dataset's.
    """
    columns = ["image", "words", "answers", "credits", *(["heads", "hyperedges"] if settings.uses_graphs else [])]
    blocks, offset, tokeniser = [], 0, tokeniser or datasets[0].tokeniser
    for dataset in datasets:
        images = dataset.images(["image"])["image"].combine_chunks()
        for block in dataset.example_blocks(columns if dataset.tokeniser == tokeniser else [*columns, "text"]):
            words = (
                block["words"]
                if dataset.tokeniser == tokeniser
                else _tokenised_again(block, dataset, settings, tokeniser)
            )
            compact = {name: block[name] for name in columns[1:]}
            compact |= {"words": dictionary_encoded(words), "answers": dictionary_encoded(block["answers"])}
            blocks.append(pa.table({**compact, "image_row": pc.index_in(block["image"], images).to_numpy() + offset}))
        offset += len(images)
    table = pa.concat_tables(blocks).combine_chunks()
    blocks.clear()
    table = table.set_column(table.column_names.index("words"), "words", narrowed(table["words"].chunk(0)))
    pa.default_memory_pool().release_unused()
    return table


def _has_other_letters(first: list[str], second: list[str]) -> bool:
    """A symbol that only one of them keeps does no harm."""
    return any(character.isalpha() for word in set(first) ^ set(second) for character in word)


def _tokenised_again(block: pa.Table, dataset: Dataset, settings: Settings, tokeniser: int) -> pa.ChunkedArray:
    words = pa.chunked_array([words_of_texts(block["text"], dataset.task, tokeniser)])
    if not settings.uses_graphs:
        return words
    if any(map(_has_other_letters, block["words"].to_pylist(), words.to_pylist())):  # Trees need their words.
        raise RegionfeatError(
            f"the dependency trees of {dataset.path} are of another version's words than this run reads. "
            "Prepare every dataset again with --overwrite, and train on those"
        )
    return block["words"]


class Examples:
    """Rows of `read_examples`, in a run's numbers."""

    def __init__(
        self, datasets: Sequence[ImageSource], table: pa.Table, vocabulary: Vocabulary, settings: Settings
    ) -> None:
        self._settings, self._has_warned = settings, False
        self._word_numbers = {word: number for number, word in enumerate(vocabulary.words) if settings.uses_labels}
        self._words = vocabulary.number_words(table["words"])
        self._table, self._vocabulary = table, vocabulary
        self._words_of_labels: dict[int, tuple[object, NDArray[np.int64]]] = {}
        self._image_of = table["image_row"].to_numpy()
        self._images = [
            (dataset.store, image_id)
            for dataset in (datasets if settings.uses_regions else ())
            for image_id in dataset.images(["image"])["image"].to_pylist()
        ]
        if settings.uses_graphs:
            self._trees = table["heads"].combine_chunks(), table["hyperedges"].combine_chunks()
            self._scenes = None if settings.blind else SceneGraphs(datasets, vocabulary)

    def __len__(self) -> int:
        return len(self._words)

    def in_order(self, batch_size: int) -> list[Rows]:
        """Batches for prediction, with each image's questions side by side."""
        return _split(np.argsort(self._image_of, kind="stable"), batch_size)

    def shuffled(self, batch_size: int, random: np.random.Generator) -> list[Rows]:
        """Batches for an epoch. An image's questions travel in small groups, so that it is read and projected less."""
        rows = random.permutation(len(self))
        rows = rows[np.argsort(self._image_of[rows], kind="stable")]
        together = self._settings.together or max(1, min(_MOST_TOGETHER, batch_size // 32))
        groups = np.cumsum(_ranks_within_image(self._image_of[rows]) % together == 0) - 1
        return _split(rows[np.argsort(random.permutation(groups[-1] + 1)[groups], kind="stable")], batch_size)

    def load(self, batches: Sequence[Rows], device: torch.device) -> Iterator[tuple[Rows, Batch]]:
        """Read batches ahead of their use."""

        def read(rows: Rows) -> Batch:
            batch = self._batch(rows)
            if device.type != "cuda":
                return batch
            with torch.cuda.device(device):  # or pinning would open the first GPU too
                return dataclasses.replace(batch, regions=batch.regions.pin_memory())

        for rows, batch in look_ahead(read, batches, min(_MOST_READING_THREADS[device.type], share_of_cores(1))):
            yield rows, batch.result().to(device)

    def targets(self, rows: Rows, device: torch.device) -> Tensor:
        """The credit that each answer would earn: (B, answers)."""
        return self.credits.dense(rows, device)

    @cached_property
    def credits(self) -> Targets:
        return Targets(self._table, self._vocabulary)

    def _batch(self, rows: Rows) -> Batch:
        images, image_of = np.unique(self._image_of[rows].astype(np.int64), return_inverse=True)
        if self._settings.uses_regions:
            self._fetch(images.tolist())
        records = list(map(self._regions, images.tolist()))
        kept = [record.best_rows(self._settings.regions) for record in records]
        regions, region_mask = pad([record.features[some] for record, some in zip(records, kept, strict=True)])
        words = torch.from_numpy(padded_words(self._words, rows, self._settings.most_words))
        lengths = (words != PADDING).sum(dim=1)
        words = words[:, : int(lengths.max())]
        batch = Batch(
            regions,
            region_mask,
            words,
            words != PADDING,
            lengths,
            torch.from_numpy(image_of),
            boxes=pad([record.boxes[some] for record, some in zip(records, kept, strict=True)])[0],
            sizes=torch.tensor([(record.width, record.height) for record in records], dtype=torch.float32),
        )
        if self._settings.names_regions:
            names = [self._region_words(record)[some] for record, some in zip(records, kept, strict=True)]
            batch = dataclasses.replace(batch, region_words=pad(names)[0])
        if self._settings.uses_labels:
            labels = [torch.tensor(self._label_words(image)) for image in images.tolist()]
            return dataclasses.replace(batch, label_words=pad_sequence(labels, batch_first=True))
        if not self._settings.uses_graphs:
            return batch
        return dataclasses.replace(
            batch,
            question_graphs=question_graphs(words, *(column.take(rows) for column in self._trees)),
            image_graphs=self._scenes.take(images) if self._scenes else no_graphs(len(images)),
        )

    def _fetch(self, images: list[int]) -> None:
        """They are in order, so each store's are side by side."""
        for _, same_store in itertools.groupby((self._images[image] for image in images), lambda pair: id(pair[0])):
            stores, image_ids = zip(*same_store, strict=True)
            stores[0].fetch(image_ids, regions=True, graphs=self._settings.uses_labels)

    def _label_words(self, image: int) -> list[int]:
        """The known words of the scene graph's objects and attributes, each once."""
        store, image_id = self._images[image]
        things = graph.objects if (graph := store.scene_graph(image_id)) else ()
        words = (word for thing in things for name in (thing.name, *thing.attributes) for word in name.lower().split())
        return [self._word_numbers[word] for word in dict.fromkeys(words) if word in self._word_numbers] or [UNKNOWN]

    def _regions(self, image: int) -> Regions:
        if not self._settings.uses_regions:
            return _BLANK
        store, image_id = self._images[image]
        return store.regions_alone(image_id)

    def _region_words(self, regions: Regions) -> NDArray[np.int64]:
        """(N, W). They are padding in an imported record that has no labels."""
        names = regions.labels.objects
        if regions.object_ids is None:
            if not self._has_warned:
                self._has_warned = True
                _log.warning("Warning: this head reads its regions' labels, and %s has none", regions.id)
            return np.full((len(regions), _WORDS_PER_LABEL), PADDING)
        if id(names) not in self._words_of_labels:  # by identity, since a store's records share one tuple
            self._words_of_labels[id(names)] = names, self._vocabulary.number_names(names, _WORDS_PER_LABEL)
        return self._words_of_labels[id(names)][1][regions.object_ids]


def _ranks_within_image(images: Rows) -> Rows:
    """Number each run of equal values from 0. `images` is sorted."""
    return np.arange(len(images)) - np.searchsorted(images, images)


def _split(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
