"""Every head against its equations, and against the mistakes that masks and batches invite."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional

import regionfeat
from benchmarks.plain_heads import PLAIN
from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import Graphs
from regionfeat.train.heads import HEADS
from regionfeat.train.inputs.examples import Examples, read_examples
from regionfeat.train.inputs.graphs import node_words
from regionfeat.train.inputs.vocabulary import Vocabulary

CPU = torch.device("cpu")
ROWS = np.array([9, 0, 1, 2, 30, 3, 31, 4])


class Case:
    """A small head in float64, and real batches for it."""

    def __init__(self, name, dataset, **settings):
        self.name, self.settings = name, HEADS[name].defaults.overridden({"width": 12, **settings})
        table = read_examples([dataset], self.settings)
        vocabulary = Vocabulary.of(table, node_words([dataset]), ["red", "green", "blue"])
        self.examples = Examples([dataset], table, vocabulary, self.settings)
        torch.manual_seed(0)
        self.head = HEADS[name](self.settings, Sizes(len(vocabulary.words), 6, 16, 3)).double().eval()

    def batch(self, rows):
        [(_, batch)] = self.examples.load([rows], CPU)
        doubled = map_graphs(batch, lambda g: Graphs(g.nodes, g.edges, g.members.double(), g.mask))
        return dataclasses.replace(doubled, regions=batch.regions.double())


def map_graphs(batch, function, names=("question_graphs", "image_graphs")):
    return dataclasses.replace(
        batch, **{name: function(getattr(batch, name)) for name in names if getattr(batch, name)}
    )


def pad_graphs(graphs):
    """Two more nodes, and one more hyperedge."""
    return Graphs(*map(functional.pad, graphs, [(0, 0, 0, 2), (0, 0), (0, 2, 0, 1), (0, 1)]))


VARIANTS = [
    *((name, {}) for name in HEADS),
    ("topdown", {"labels": True}),
    ("topdown", {"answer_vectors": False}),
    ("coattention", {"attend": "image", "convolution": False}),
    ("coattention-alternating", {"attend": "question", "uniform_level": "phrase"}),
    ("han", {"fusion": "mfb", "message_passing": True}),
    ("han", {"most_words": 5}),
]


@pytest.fixture(params=VARIANTS, ids=str)
def case(request, colours):
    name, settings = request.param
    return Case(name, regionfeat.open_dataset(colours / "test"), **settings)


def test_the_test_batch_is_ragged_and_shares_images(case):
    batch = case.batch(ROWS)
    assert not batch.region_mask.all()
    assert not batch.word_mask.all() or case.settings.most_words == 5
    assert 1 < len(batch.regions) < len(ROWS)


def test_outputs_and_gradients_equal_the_equations(case):
    batch, parameters = case.batch(ROWS), list(case.head.parameters())
    fast, plain = case.head(batch).logits, PLAIN[case.name](case.head, batch)
    torch.testing.assert_close(fast, plain)
    direction = torch.randn_like(fast)
    torch.testing.assert_close(*(torch.autograd.grad(logits, parameters, direction) for logits in (fast, plain)))


def test_batch_mates_change_nothing(case):
    alone = [case.head(case.batch(ROWS[[number]])).logits for number in range(len(ROWS))]
    torch.testing.assert_close(torch.cat(alone), case.head(case.batch(ROWS)).logits)


def test_padding_and_region_order_change_nothing(case):
    batch = case.batch(ROWS)
    mask = functional.pad(batch.region_mask, (0, 3))
    regions = functional.pad(batch.regions, (0, 0, 0, 3)).masked_fill(~mask[..., None], 7.0)
    order = torch.randperm(mask.shape[1])
    words, word_mask = (functional.pad(tensor, (0, 2)) for tensor in (batch.words, batch.word_mask))
    changed = dataclasses.replace(
        batch, regions=regions[:, order], region_mask=mask[:, order], words=words, word_mask=word_mask
    )
    if batch.region_words is not None:
        changed = dataclasses.replace(changed, region_words=functional.pad(batch.region_words, (0, 0, 0, 3))[:, order])
    torch.testing.assert_close(case.head(map_graphs(changed, pad_graphs)).logits, case.head(batch).logits)


def test_attention_is_a_distribution_over_real_regions(case):
    batch = case.batch(ROWS)
    attention = case.head(batch).attention["regions"]
    torch.testing.assert_close(attention.sum(dim=1), torch.ones(len(ROWS), dtype=torch.float64))
    assert not attention[~batch.region_mask[batch.image_of]].any()


@pytest.mark.parametrize("batch_size", [7, 256])
def test_an_epoch_holds_every_question_once(case, batch_size):
    batches = case.examples.shuffled(batch_size, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(case.examples)))
    assert {len(rows) for rows in batches[:-1]} <= {batch_size}


def test_graph_tensors_say_what_the_dataset_says(colours):
    dataset = regionfeat.open_dataset(colours / "test")
    batch = Case("han", dataset).batch(ROWS)
    images = {image["image"]: image for image in dataset.images().to_pylist()}
    for row, example in enumerate(dataset.examples().take(ROWS).to_pylist()):
        image = images[example["image"]]
        tree = [[head, word] for word, head in enumerate(example["heads"]) if head != word]
        for graphs, number, edges, walks in (
            (batch.question_graphs, row, tree, example["hyperedges"]),
            (batch.image_graphs, batch.image_of[row], image["edges"], image["hyperedges"]),
        ):
            assert graphs.edges[graphs.edges[:, 0] == number, 1:].tolist() == edges
            for walk, shares in zip(walks, graphs.members[number], strict=True):
                np.testing.assert_allclose(shares, np.bincount(walk, minlength=len(shares)) / len(walk), rtol=1e-6)
