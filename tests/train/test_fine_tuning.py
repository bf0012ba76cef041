"""`--init` keeps what a run knows."""

import pytest
import torch

import regionfeat
from regionfeat.data.errors import RegionfeatError
from regionfeat.train.heads import HEADS
from regionfeat.train.models import CAPTIONERS
from regionfeat.train.run import Run
from tests.builders import coco_name, write_captions, write_cocoqa

CPU, STILL = torch.device("cpu"), {"epochs": 1, "learning_rate": 0, "holdout": 0}


@pytest.fixture(scope="module")
def new_questions(colours, spacy_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    rows = [(n, "what aardvark colour is it", ("amber", "Blue", "amber")[n % 3], 2) for n in range(30)]
    regionfeat.prepare_dataset(colours / "store", write_cocoqa(folder / "q", rows), folder / "new", parser=spacy_model)
    return folder / "new"


@pytest.mark.parametrize("head", HEADS)
def test_shared_answers_keep_their_logits(colours, new_questions, tmp_path, head):
    regionfeat.train_head(colours / "test", head, tmp_path / "old", settings={"width": 8, "epochs": 1})
    regionfeat.train_head(new_questions, None, tmp_path / "new", init=tmp_path / "old", settings=STILL)
    old, new = Run(tmp_path / "old", CPU), Run(tmp_path / "new", CPU)
    assert (new.vocabulary.answers, "aardvark" in new.vocabulary.words) == (["amber", "Blue"], True)

    def logits(run, answer):
        examples = run.examples(regionfeat.open_dataset(colours / "test"))
        [(_, batch)] = examples.load(examples.in_order(8)[:1], CPU)
        return run.model(batch).logits[:, run.vocabulary.answers.index(answer)]

    if head == "topdown-relu":  # whose layers each have one length for all their rows
        assert torch.corrcoef(torch.stack([logits(new, "Blue"), logits(old, "blue")]))[0, 1] > 0.999
    else:
        torch.testing.assert_close(logits(new, "Blue"), logits(old, "blue"))


@pytest.mark.parametrize("head", CAPTIONERS)
def test_a_captioner_learns_new_words_unless_it_is_self_critical(colours, tmp_path, head):
    for name, text in (("old", "a red thing"), ("new", "a red aardvark")):
        captions = write_captions(tmp_path / f"{name}.csv", [(coco_name(n), text) for n in range(12)])
        regionfeat.prepare_dataset(colours / "store", captions, tmp_path / f"{name}.dataset", parser="none")
    regionfeat.train_head(tmp_path / "old.dataset", head, tmp_path / "old", settings={"width": 8, "epochs": 1})
    old = Run(tmp_path / "old", CPU)
    for name, settings, added in (("tuned", {"self_critical": False}, ["aardvark"]), ("rewarded", {}, [])):
        regionfeat.train_head(tmp_path / "new.dataset", None, tmp_path / name, init=old.path, settings=STILL | settings)
        new = Run(tmp_path / name, CPU)
        assert (new.vocabulary.words, new.settings.self_critical) == (old.vocabulary.words + added, not added)
        assert torch.equal(new.model.word_bias[: old.sizes.words], old.model.word_bias)


def test_a_finished_run_is_given_more_epochs_as_a_new_run(colours, tmp_path):
    first = regionfeat.train_head(colours / "train", "topdown", tmp_path / "old", settings={"width": 32, "epochs": 1})
    more = regionfeat.train_head(
        colours / "train", None, tmp_path / "new", init=tmp_path / "old", settings={"epochs": 4}
    )
    assert (more.val_accuracy > first.val_accuracy, more.validated_on_training_photos) == (True, False)
    with pytest.raises(RegionfeatError, match="another network"):
        regionfeat.train_head(colours / "train", None, tmp_path / "x", init=tmp_path / "old", settings={"width": 8})
