import pytest

import regionfeat
from tests.builders import coco_name, colour_questions, make_regions, make_store, write_cocoqa


@pytest.fixture(scope="session")
def colours(tmp_path_factory, spacy_model):
    """A folder with a `store`, and `train` and `test` datasets that ask for the colour of one region."""
    folder = tmp_path_factory.mktemp("colours")
    records = [make_regions(coco_name(number), number) for number in range(700)]
    make_store(folder / "store", records)
    for split, images in (("train", records[:600]), ("test", records[600:])):
        questions = write_cocoqa(folder / "cocoqa" / split, colour_questions(images))
        regionfeat.prepare_dataset(folder / "store", questions, folder / split, parser=spacy_model)
    return folder
