"""The scores and examples on a captioning run's page."""

from typing import Any

import numpy as np

from regionfeat.data.dataset.words import TOKENISER, caption_tokens
from regionfeat.pages.caption_cards import caption_card
from regionfeat.pages.data_pages import rows_by_image
from regionfeat.pages.photos import PhotoFinder
from regionfeat.pages.sampling import PageSettings, named_images
from regionfeat.train.captioning.prediction import CaptionerInputs, by_image, generate_captions
from regionfeat.train.inputs.examples import Examples, read_examples
from regionfeat.train.inputs.numbered_lists import Rows
from regionfeat.train.run import Run
from regionfeat.train.scoring.caption_metrics import score_captions
from regionfeat.train.scoring.cider import CiderD
from regionfeat.train.scoring.unseen import Questions, trained_on_images, with_unseen

MOST_SCORED = 1000


def review_captions(run: Run, questions: Questions, photos: PhotoFinder, settings: PageSettings) -> dict[str, Any]:
    dataset, captioning = questions.dataset, run.settings
    image_ids, table = dataset.images(["image"])["image"].to_pylist(), read_examples([dataset], captioning, TOKENISER)
    eligible = np.unique(table["image_row"].to_numpy()[questions.rows]).tolist()
    scored = settings.draw(eligible, MOST_SCORED)
    named = [image_ids.index(image_id) for image_id in named_images(image_ids, settings.ids, dataset.path)]
    shown, chosen = named or settings.draw(scored, settings.sample), sorted({*scored, *named})

    rows, references = by_image(table.filter(np.isin(table["image_row"].to_numpy(), chosen)))
    captioner = CaptionerInputs(run.model, Examples([dataset], rows, run.vocabulary, captioning), run.vocabulary.words)
    captions = generate_captions([captioner], captioning.beam, captioning.most_words, run.device, not captioning.blind)
    places = {image: place for place, image in enumerate(chosen)}
    scored_places = [places[image] for image in scored]
    candidates, scores = [caption_tokens(caption.text) for caption in captions], None

    def score(some: Rows) -> dict[str, Any]:
        ours, theirs = [candidates[scored_places[n]] for n in some], [references[scored_places[n]] for n in some]
        return {"examples": len(some), **score_captions(ours, theirs)}

    if dataset.has_answers():
        seen = trained_on_images([run], dataset)
        scores = with_unseen(None if seen is None else seen[scored], len(scored), score)

    written, cards = rows_by_image(dataset.examples(["image", "text"]), [image_ids[image] for image in shown]), []
    scorer = CiderD(references) if scores else None
    for image in shown:
        regions, caption = dataset.store[image_ids[image]], captions[places[image]]
        cider = 100 * float(scorer.scores([candidates[places[image]]], [places[image]])[0]) if scorer else None
        texts = [row["text"] for row in written[regions.id] if row["text"]]
        cards.append(caption_card(regions.id, caption, regions, photos.photo(regions), texts, cider))
    return {"scores": scores, "scored": len(scored), "total": len(eligible), "captions": cards}
