"""`view`: one self-contained page of a store, a dataset, a run or an answer."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.files import new_file_path
from regionfeat.data.io.locations import local_path, location
from regionfeat.data.manifests.folders import DATASET, RELATION_RUN, RUN, STORE, kind_name, require_no_lost_manifest
from regionfeat.extract.images.decoding import Decodable
from regionfeat.extract.images.in_memory import image_path
from regionfeat.pages.caption_cards import caption_card
from regionfeat.pages.cards import answer_card
from regionfeat.pages.data_pages import dataset_page, store_page
from regionfeat.pages.photos import read_photo
from regionfeat.pages.rendering import Page, render
from regionfeat.pages.sampling import SAMPLE, PageSettings
from regionfeat.prediction.replies import CaptionedPhoto, Reply
from regionfeat.train.settings import HeadChoices


def write_page(
    subject: str | os.PathLike[str] | Reply | CaptionedPhoto | Iterable[CaptionedPhoto],
    out: str | os.PathLike[str],
    *,
    sample: int = SAMPLE,
    seed: int = 0,
    ids: str | Sequence[str] = (),
    label: str | None = None,
    photos: str | os.PathLike[str] | None = None,
    dataset: str | os.PathLike[str] | None = None,
    head: HeadChoices = None,
    device: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write an HTML page that needs no other file and no network.

    Args:
        subject: a store, a dataset, a run, or what `ask_question`, `caption_images` or a predictor returned.
        out: the file to write.
        sample: how many images to show, or for a run how many questions.
        seed: chooses the sample.
        ids: images to show instead of a sample, found as an annotation's are.
        label: show a store's best matches for this object, attribute or relation instead of a sample.
        photos: a folder to look in for photos that have moved, or that an imported store never had.
        dataset: the questions to put to a run. By default, those that it was validated on.
        head: the code of a run of your own head, as for `train_head`.
        device: where a run's head runs: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        overwrite: replace the file.
    """
    named = [ids] if isinstance(ids, str) else list(map(str, ids))
    settings = PageSettings(sample, seed, named, label, None if photos is None else local_path(photos, "the photos"))
    file = new_file_path(out, "a page", overwrite)
    if isinstance(subject, Reply):
        page = _reply_page(subject)
    elif isinstance(subject, Iterable) and not isinstance(subject, str):
        cards = [
            caption_card(_name(one.image), one.caption, one.regions, read_photo(one.image))
            for one in ([subject] if isinstance(subject, CaptionedPhoto) else subject)
            if one.caption
        ]
        page = Page("captions", "Captions", {"Photos": len(cards)}, {"captions": cards})
    else:
        page = _folder_page(location(subject), settings, None if dataset is None else location(dataset), head, device)
    render(page, file)


def _folder_page(
    path: Path, settings: PageSettings, dataset: Path | None, head: HeadChoices, device: str | None
) -> Page:
    kind = kind_name(path)
    if settings.label is not None and kind in (DATASET.name, RUN.name):
        raise SettingError(f"--label searches a store, but {path} is a {kind}; leave it out")
    if kind == RUN.name:
        from regionfeat.pages.run_page import run_page  # which loads torch

        return run_page(path, settings, dataset, head, device)
    if kind == RELATION_RUN.name:
        raise RegionfeatError(f"{path} is a relation run, which has no page; view a store after `extract --relations`")
    if kind not in (STORE.name, DATASET.name):
        require_no_lost_manifest(path)
        raise RegionfeatError(f"{path} {'is not a store, dataset or run' if path.exists() else 'does not exist'}")
    if dataset:
        raise SettingError(f"--dataset chooses a run's questions, but {path} is a {kind}; leave it out")
    if head:
        raise SettingError(f"--head is a run's code, but {path} is a {kind}; leave it out")
    return store_page(path, settings) if kind == STORE.name else dataset_page(path, settings)


def _reply_page(reply: Reply) -> Page:
    card = answer_card(reply.question, reply.scene, reply.regions, read_photo(reply.image), reply.explanation, None)
    facts: dict[str, object] = {
        "Head": reply.head + (", blind" if reply.regions is None else ""),
        "Regions": None if reply.regions is None else len(reply.regions),
    }
    return Page("answer", _name(reply.image), facts, {"card": card})


def _name(image: Decodable) -> str:
    return os.path.basename(image_path(image))
