"""A model's first weights: from word vectors, or from a run that is fine-tuned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from torch import Tensor

from regionfeat.data.dataset.answers import NORMALISERS
from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import SettingError
from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.heads.base import Head
from regionfeat.train.inputs.examples import BLIND_FEATURE_WIDTH
from regionfeat.train.inputs.vocabulary import Vocabulary
from regionfeat.train.run import Run
from regionfeat.train.settings import Settings

_LEARNED_WORD_WIDTH = 300


def new_model(
    build: Any, settings: Settings, vocabulary: Vocabulary, images: int, sources: Sequence[Dataset], origin: Run | None
) -> tuple[Any, Sizes]:
    """With the datasets' word vectors, unless they are others than those that `origin` began with."""
    fits = origin is None or origin.manifest.preparation.vectors == sources[0].manifest.preparation.vectors
    tables = [table for dataset in sources if fits and (table := dataset.word_vectors())]
    vectors = {word: row for table in tables for word, row in zip(*table, strict=True)}
    if origin:
        sizes = replace(origin.sizes, words=len(vocabulary.words), answers=len(vocabulary.answers))
    else:
        word_width = tables[0].vectors.shape[1] if tables else _LEARNED_WORD_WIDTH
        feature_width = sources[0].store.feature_width if settings.uses_regions else BLIND_FEATURE_WIDTH
        sizes = Sizes(len(vocabulary.words), word_width, feature_width, len(vocabulary.answers), images)
    model = build(settings, sizes)
    if known := [number for number, word in enumerate(vocabulary.words) if word in vectors]:
        model.embedding.weight.data[known] = torch.from_numpy(np.stack([vectors[vocabulary.words[n]] for n in known]))
    if isinstance(model, Head):
        model.start_from_answers(_answer_vectors(vocabulary, vectors, sizes.word_width))
    return model, sizes


def _answer_vectors(vocabulary: Vocabulary, vectors: dict[str, NDArray[np.float32]], width: int) -> Tensor:
    means = np.zeros((len(vocabulary.answers), width), np.float32)
    for mean, answer in zip(means, vocabulary.answers, strict=True):
        if found := [vectors[word] for word in tokenise(answer, vocabulary.tokeniser) if word in vectors]:
            mean[:] = np.mean(found, axis=0)
    return torch.from_numpy(means)


def require_same_network(origin: Run, settings: Settings) -> None:
    # Other regions would put images in other folds, whose attributes were learnt from their own captions.
    fixed = ["blind", "fewest_uses", *(["attributes", "regions"] if hasattr(settings, "attributes") else [])]
    if changed := [name for name in fixed if getattr(settings, name, None) != getattr(origin.settings, name, None)]:
        raise SettingError(f"{changed[0]} cannot differ from that of {origin.path}")
    if _shapes(origin.head.build(settings, origin.sizes)) != _shapes(origin.model):
        raise SettingError(f"these settings give another network than that of {origin.path}; keep its own")


def take_weights(model: Any, vocabulary: Vocabulary, origin: Run) -> None:
    """New words come after the old, and answers are matched by their text. What is new keeps its first weights.

    An axis runs over the answers if it grows with them, so that a user's own head need say nothing.
    """
    normalise, answers = NORMALISERS[vocabulary.match], origin.sizes.answers
    numbers = {normalise(answer): number for number, answer in enumerate(origin.vocabulary.answers)}
    pairs = [(new, numbers[key]) for new, key in enumerate(map(normalise, vocabulary.answers)) if key in numbers]
    shared, sources = torch.tensor(pairs, dtype=torch.long, device=origin.device).view(-1, 2).T
    grown = _shapes(origin.head.build(origin.settings, replace(origin.sizes, answers=answers + 1)))
    weights = model.state_dict()
    for name, old in origin.model.state_dict().items():
        places = [torch.arange(size, device=origin.device) for size in old.shape]
        for axis, size in enumerate(old.shape):
            if grown[name][axis] != size:
                if size != answers:
                    raise SettingError(f"--init cannot tell which part of {name} is which answer's")
                old, places[axis] = old.index_select(axis, sources), shared
        weights[name][torch.meshgrid(places, indexing="ij") if places else ...] = old


def _shapes(model: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}
