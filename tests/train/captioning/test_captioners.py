"""Captioners against their plain equations, and the search against exhaustive ones."""

import dataclasses
import itertools

import pytest
import torch
from torch.nn import functional

from benchmarks import plain_captioners as plain
from regionfeat.data.manifests.schemas import Sizes
from regionfeat.train.batch import END, PADDING, Batch
from regionfeat.train.captioning.attributes import WordBatches, attribute_predictor
from regionfeat.train.captioning.search import Decoder, beam_search, sample
from regionfeat.train.engine.arithmetic import Arithmetic
from regionfeat.train.models import CAPTIONERS

SIZES = Sizes(words=6, word_width=5, features=7, answers=0)
VARIANTS = [
    ("topdown-caption", {}),
    ("show-attend-tell", {}),
    ("show-attend-tell", {"attention": "hard", "reinforce": 0, "entropy": 0.3}),
    ("semantic-attention", {"attributes": "labels", "regulariser": 0.7}),
]
every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS)


def make_model(name, settings, seed=0):
    torch.manual_seed(seed)
    narrow = {
        "width": 8,
        "most_words": 5,
        "dropout": 0,
        "feature_dropout": 0,
        **({} if "semantic" in name else {"attention_width": 4}),
    }
    model = CAPTIONERS[name](CAPTIONERS[name].defaults.overridden(narrow | settings), SIZES).double().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.8)
        model.word_bias[END] -= 1.5
    return model


def make_batch(seed=0, counts=(4, 1, 3), lengths=(2, 5, 1, 5, 3), image_of=(2, 0, 0, 1, 2)):
    generator, lengths = torch.Generator().manual_seed(seed), torch.tensor(lengths)
    mask = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    regions = torch.randn(*mask.shape, SIZES.features, generator=generator, dtype=torch.double) * mask[..., None]
    real = torch.arange(lengths.max()) < lengths[:, None]
    words = torch.randint(END + 1, SIZES.words, real.shape, generator=generator) * real
    labels = torch.randint(END + 1, SIZES.words, mask.shape, generator=generator) * mask
    return Batch(regions, mask, words, real, lengths, torch.tensor(image_of), label_words=labels)


def gradients(model, loss):
    found = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in found])


@every_variant
def test_losses_and_gradients_equal_the_equations(name, settings):
    model, batch = make_model(name, settings), make_batch()
    ours, theirs = model(batch), plain.losses(name, model, batch)
    torch.testing.assert_close(ours.double(), theirs, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(gradients(model, ours.sum()), gradients(model, theirs.sum()), rtol=1e-4, atol=1e-4)


@every_variant
def test_padding_batch_mates_and_region_order_change_nothing(name, settings):
    model, batch = make_model(name, settings), make_batch()
    together, order = model(batch), torch.tensor([4, 2, 5, 0, 3, 1])
    for row, image in enumerate(batch.image_of.tolist()):
        mask = functional.pad(batch.region_mask[[image]], (0, 2))[:, order]
        regions = functional.pad(batch.regions[[image]], (0, 0, 0, 2))[:, order].masked_fill(~mask[..., None], 9)
        words, labels = (functional.pad(part, (0, 3)) for part in (batch.words[[row]], batch.label_words[[image]]))
        alone = Batch(regions, mask, words, words > 0, batch.lengths[[row]], torch.tensor([0]), label_words=labels)
        torch.testing.assert_close(model(alone), together[[row]])


def test_the_hard_attention_gradient_is_that_of_the_exact_expectation():
    settings = {"attention": "hard", "reinforce": 1, "entropy": 0, "expectation": 0}
    model, batch = make_model("show-attend-tell", settings).train(), make_batch(counts=[3], lengths=[2], image_of=[0])
    estimated, expectation = 0, 0
    for path in itertools.product(range(3), repeat=3):
        chances = []

        def draw(alpha, path=path, chances=chances):
            chances.append(alpha[0, region := path[len(chances) % 3]])
            return torch.tensor([region])

        model.draw = draw
        loss = plain.losses("show-attend-tell", model, batch)[0]
        chance = torch.stack(chances).prod()
        expectation = expectation + chance * loss
        model.baseline.fill_(-3.0)
        estimated = estimated + chance.detach() * gradients(model, model(batch)[0])
        assert model.baseline.item() == pytest.approx(0.9 * -3 + 0.1 * -loss.item(), rel=1e-5)
    torch.testing.assert_close(estimated, gradients(model, expectation), rtol=1e-4, atol=1e-4)


def decoded(row):
    return [word for word in row.tolist() if word != PADDING]


@torch.no_grad()
def log_chance(decoders, image, words):
    """Of a caption under the mean of (name, model)'s probabilities, a word at a time."""
    batch, total, states = make_batch(), 0.0, [None] * len(decoders)
    for previous, word in itertools.pairwise([END, *words]):
        chances = 0
        for number, (name, model) in enumerate(decoders):
            seen = plain.look(model, batch, torch.tensor([image]))
            logs, states[number] = plain.next_word(name, model, seen, torch.tensor([previous]), states[number])
            chances += logs[0, word].exp() / len(decoders)
        total += chances.log().item()
    return total


def all_captions(most):
    for length in range(1, most + 1):
        for words in itertools.product(range(END + 1, SIZES.words), repeat=length):
            yield [*words, END][:most]


@pytest.mark.parametrize("members", [[0], [1], [2], [3], [0, 1, 3]])
def test_a_wide_beam_is_exhaustive(members):
    models = [(VARIANTS[member][0], make_model(*VARIANTS[member], seed=1)) for member in members]
    found = beam_search([Decoder(model, make_batch()) for _, model in models], width=50, most_words=3)
    for image, row in enumerate(found):
        assert decoded(row) == max(all_captions(3), key=lambda words: log_chance(models, image, words))


@every_variant
@pytest.mark.parametrize("seed", range(4))
def test_narrow_beams_equal_greedy_and_one_image_at_a_time(name, settings, seed):
    model, batch = make_model(name, settings, seed), make_batch()
    for image, row in enumerate(beam_search([Decoder(model, batch)], width=1, most_words=5)):
        greedy = []
        while len(greedy) < 5 and greedy[-1:] != [END]:
            choices = range(END + (not greedy), SIZES.words)
            greedy.append(max(choices, key=lambda word: log_chance([(name, model)], image, [*greedy, word])))
        assert decoded(row) == greedy
    for image, row in enumerate(beam_search([Decoder(model, batch)], width=3, most_words=8)):
        assert decoded(row) == plain.beam_search(name, model, batch, image, width=3, most_words=8)


def test_a_beam_that_never_ends_still_returns():
    model = make_model(*VARIANTS[0])
    model.word_bias.data[END] = -torch.inf
    assert (beam_search([Decoder(model, make_batch())], width=4, most_words=6) > END).sum(dim=1).tolist() == [6] * 3


def test_samples_follow_the_models_probabilities():
    name, model = VARIANTS[0][0], make_model(*VARIANTS[0])
    drawn = sample(model, *model.encode(make_batch()), torch.full([4000], 2), most_words=2, temperature=1)
    rows = list(map(decoded, drawn.words))
    for words in [[END], *all_captions(2)]:
        expected = torch.tensor(log_chance([(name, model)], 2, words)).exp().item()
        assert rows.count(words) / 4000 == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("kind", ["neighbours", "ranking", "regions"])
def test_attributes_are_learned_but_never_from_an_images_own_captions(kind):
    torch.manual_seed(0)
    topics = torch.arange(200) % 4
    regions = (torch.randn(200, 3, 32) * 0.3 + 2 * functional.one_hot(topics, 32)[:, None]).half().float()
    batch = dataclasses.replace(make_batch(), regions=regions, region_mask=torch.ones(200, 3, dtype=torch.bool))

    def scores_after(words):
        predictor = attribute_predictor(kind, Sizes(8, 5, 32, 0, images=200), most=1)
        predictor.fit(
            torch.arange(3, 8), lambda passes: WordBatches(passes**2, iter([(batch, words)] * passes**2)), Arithmetic()
        )
        assert (predictor(batch)[:, 0] == 3 + topics).float().mean() > 0.95
        return predictor.scores(batch)

    words = 3 + topics[:, None]
    honest, changed = scores_after(words), scores_after(words.index_fill(0, torch.tensor([17]), 7))
    assert torch.equal(honest[17], changed[17])
    assert not torch.equal(honest, changed)
