"""The code of `docs/own-model.md`, run as it is written."""

import re
from pathlib import Path

import pytest
import torch

import regionfeat
from tests.builders import coco_name, colour_questions, make_regions, make_store, write_cocoqa

PAGE = Path(__file__).parents[3] / "docs" / "own-model.md"
LOOP, LXMERT, GEOMETRIC = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*")


@pytest.fixture(scope="module")
def after_the_loop(tmp_path_factory):
    """The names that the first block leaves for the others."""
    folder = tmp_path_factory.mktemp("own")
    records = [make_regions(coco_name(number), number) for number in range(700)]
    make_store(folder / "store", records)
    for split, images in (("train", records[:600]), ("test", records[600:])):
        questions = write_cocoqa(folder / split, colour_questions(images))
        regionfeat.prepare_dataset(folder / "store", questions, folder / f"{split}.dataset", parser="none")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        torch.manual_seed(0)
        exec(LOOP, names := {})
        yield names


def test_the_loop_learns_what_only_the_right_region_tells(after_the_loop):
    assert after_the_loop["credit"] / len(after_the_loop["test"]) > 0.9
    assert set(after_the_loop["predictions"].values()) == {"red", "green", "blue"}


def test_lxmert_is_trained_on_the_real_regions_alone(after_the_loop, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)  # where a folder with the model's name stands in for the hub
    [name] = set(re.findall(r'from_pretrained\("(.*?)"', LXMERT))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *after_the_loop["vocabulary"].words]
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "visual_feat_dim": 16}
    config = transformers.LxmertConfig(vocab_size=len(words), l_layers=1, x_layers=1, r_layers=1, **sizes)
    (untrained := transformers.LxmertModel(config)).save_pretrained(name)
    Path(name, "vocab.txt").write_text("\n".join(words))

    exec(LXMERT, names := dict(after_the_loop))
    lxmert, batch, text = names["lxmert"].eval(), names["batch"], names["text"]
    assert names["tokenizer"].decode(text["input_ids"][0], skip_special_tokens=True) == batch.texts[0]
    assert not torch.equal(lxmert.encoder.visn_fc.box_fc.weight.cpu(), untrained.encoder.visn_fc.box_fc.weight)
    clean, spoilt = (
        lxmert(**text, visual_feats=features, visual_pos=batch.unit_boxes, visual_attention_mask=batch.mask)
        for features in (batch.features, batch.features.masked_fill(~batch.mask[:, :, None], 9))
    )
    torch.testing.assert_close(clean.pooled_output, spoilt.pooled_output)


def test_pytorch_geometric_gets_each_images_relations(after_the_loop):
    try:
        pytest.importorskip("torch_geometric")
    except AttributeError as error:
        pytest.skip(f"this torch_geometric does not import on this torch: {error}")
    exec(GEOMETRIC, names := dict(after_the_loop))
    graphs, batch = names["graphs"], names["batch"]
    records = [names["train"].dataset.store[image_id] for image_id in batch.image_ids]
    expected = [record.features[[r.subject, r.object]].tolist() for record in records for r in record.relations]
    assert graphs.x[graphs.edge_index.T].tolist() == expected != []
    assert graphs.num_nodes == sum(map(len, records))
    assert names["scenes"].shape == (len(records), 128)
