"""The captions of one captioner, or of several together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from regionfeat.data.io.progress import progress_bar
from regionfeat.train.batch import END, UNKNOWN
from regionfeat.train.captioning.base import Captioner, Captions
from regionfeat.train.captioning.caption import Caption
from regionfeat.train.captioning.search import Decoder, beam_search
from regionfeat.train.engine.workers import gathered, own_share
from regionfeat.train.inputs.examples import Examples

_ROWS_AT_ONCE = 512  # images times beams


class CaptionerInputs(NamedTuple):
    """A captioner, a row for each image in its own numbers, and its words."""

    model: Captioner[Any]
    images: Examples
    words: list[str]


def by_image(captions: pa.Table) -> tuple[pa.Table, list[list[list[str]]]]:
    """From rows of `read_examples`: one row for each image, in order, and each image's references."""
    images = captions["image_row"].to_numpy()
    order = np.argsort(images, kind="stable")
    starts = np.unique(images[order], return_index=True)[1]
    words, known = captions["words"].take(order), dict[str, str]()
    ends = [*starts[1:].tolist(), len(order)]
    references = [  # One string serves all uses of a word, or COCO's would take half a gigabyte.
        [[known.setdefault(word, word) for word in caption] for caption in words[start:end].to_pylist()]
        for start, end in zip(starts.tolist(), ends, strict=False)
    ]
    return captions.take(order[starts]), references


@torch.no_grad()
def generate_captions(
    captioners: Sequence[CaptionerInputs], beam: int, most_words: int, device: torch.device, attention: bool = False
) -> list[Caption]:
    """A caption for each row. `attention` is that of a single captioner."""
    words = list(dict.fromkeys(word for captioner in captioners for word in captioner.words))
    tables = []
    for captioner in captioners:
        numbers = {word: number for number, word in enumerate(captioner.words)}
        own = torch.tensor([numbers.get(word, UNKNOWN) for word in words], device=device)
        tables.append(own if len(captioners) > 1 else None)
    models = [captioner.model.eval() for captioner in captioners]
    batches = own_share(captioners[0].images.in_order(max(1, _ROWS_AT_ONCE // beam)))
    found: dict[int, Caption] = {}
    with progress_bar("images", sum(map(len, batches))) as bar:
        for loaded in zip(*(captioner.images.load(batches, device) for captioner in captioners), strict=True):
            decoders = list(map(Decoder, models, (batch for _, batch in loaded), tables))
            decoded = beam_search(decoders, beam, most_words)
            captions = [Caption([words[word] for word in row if word > END]) for row in decoded.tolist()]
            if attention:
                captions = _with_attention(decoders[0], decoded, captions, words)
            found |= zip(loaded[0][0].tolist(), (captions[i] for i in decoders[0].batch.image_of.tolist()), strict=True)
            bar.update(len(captions))
    found = {row: caption for share in gathered(found) for row, caption in share.items()}
    return [found[row] for row in range(len(found))]


def _with_attention(
    decoder: Decoder, decoded: torch.Tensor, captions: list[Caption], words: list[str]
) -> list[Caption]:
    model, batch, _ = decoder
    context, state = model.encode(batch)
    reading = model.read(context, state, Captions.decoded(decoded, torch.arange(len(decoded))))
    if model.attends_to not in reading.notes:  # as in a user's own captioner
        return captions
    on_regions, explained = model.attends_to == "regions", []
    for image, (caption, weights) in enumerate(
        zip(captions, reading.padded(reading.notes[model.attends_to]), strict=True)
    ):
        real = batch.region_mask[image] if on_regions else context.words[image] > END
        attributes = None if on_regions else [words[word] for word in context.words[image][real].tolist()]
        explained.append(Caption(caption.words, weights[: len(caption.words), real].tolist(), attributes))
    return explained
