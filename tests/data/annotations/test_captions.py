import json

import pytest

import regionfeat
from regionfeat.data.annotations.formats import read_annotations
from regionfeat.data.dataset.words import caption_text, caption_tokens
from regionfeat.data.description import describe
from regionfeat.data.errors import RegionfeatError
from regionfeat.train.scoring.caption_metrics import write_results
from tests.builders import coco_name, make_regions, make_store, write_captions

TOKENS = "a.jpg#0\tA dog .\na.jpg#1\tA pup .\nb.jpg.1#0\tNo photo .\nb.jpg#0\tA cat .\nc.jpg#0\tThe #1 cup .\n"
COCO_IMAGES = [{"id": number, "file_name": f"COCO_train2014_{number:012}.jpg"} for number in (7, 8)]


def read(*paths, split=None):
    return [(caption.id, caption.text) for caption in read_annotations(paths, split).questions]


def coco(images, *captions):
    annotations = [{"image_id": image, "id": 5, "caption": text} for image, text in captions]
    return json.dumps({"images": images, "annotations": annotations})


def karpathy(*splits):
    images = [
        {"filename": "x.jpg", "imgid": n, "cocoid": 7 + n, "split": split, "sentences": [{"raw": f"In {split}."}]}
        for n, split in enumerate(splits)
    ]
    return json.dumps({"images": images})


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def prepare(tmp_path):
    ids = [coco_name(7), coco_name(8), "photos/a.jpg", "photos/b.jpg"]
    store = make_store(tmp_path / "store", [make_regions(image_id, seed) for seed, image_id in enumerate(ids)])

    def prepare(path, **options):
        report = regionfeat.prepare_dataset(store, path, tmp_path / "dataset", parser="none", **options)
        return report, regionfeat.open_dataset(tmp_path / "dataset")

    return prepare


@pytest.mark.parametrize(
    ("text", "words", "written"),
    [
        ("A man's T-shirt isn't red.", "a man 's t-shirt is n't red", "a man's t-shirt isn't red"),
        ("A dog ( brown ) , gonna jump !", "a dog -lrb- brown -rrb- gon na jump", "a dog (brown) gonna jump"),
        ('An "AT&T" sign: $5.50 & up', "an at&t sign $ 5.50 & up", "an AT&T sign $5.50 & up"),
        ("can not 's 's", "can not 's 's", "can not's's"),
        (" .\0 \u200b", "", ""),
    ],
)
def test_caption_tokens_and_their_text(text, words, written):
    assert caption_tokens(text) == caption_tokens(written) == words.split()
    assert caption_text(words.split()) == written


def test_karpathys_splits(write):
    path = write("dataset_coco.json", karpathy("train", "val", "restval", "test"))
    assert read(path, split="train") == [("7#0", "In train."), ("9#0", "In restval.")]
    assert read(path, split="dev") == read(path, split="val") == [("8#0", "In val.")]
    assert read(path, split=str(write("mine.txt", coco_name(10)))) == [("10#0", "In test.")]
    with pytest.raises(RegionfeatError, match="several splits"):
        read(path)


def test_flickrs_splits(tmp_path, write, caplog):
    path = write("Flickr8k.token.txt", TOKENS)
    write("Flickr8k.lemma.token.txt", TOKENS.lower())
    train, _ = write("Flickr_8k.trainImages.txt", "a.jpg\r\n"), write("Flickr_8k.devImages.txt", "b.jpg\n")
    assert [name for name, _ in read(path)] == ["a.jpg#0", "a.jpg#1", "b.jpg#0", "c.jpg#0"]
    assert read(tmp_path, split="train") == read(path, train) == [("a.jpg#0", "A dog ."), ("a.jpg#1", "A pup .")]
    assert read(path, split="val") == [("b.jpg#0", "A cat .")]
    assert read(tmp_path, split=str(write("mine.lst", "c\nz\n"))) == [("c.jpg#0", "The #1 cup .")]
    assert "lack 1 of the images" in caplog.text
    with pytest.raises(RegionfeatError, match="several splits"):
        read(tmp_path)
    with pytest.raises(RegionfeatError, match="none of the images"):
        read(path, split=str(write("other.lst", "z.jpg")))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", 'image,caption\nx/a.jpg,"Red, blue"\nx/a.jpg,Two\n'),
        ("c.txt", "\ufeffMine;\r\nCaption; Image \r\nRed, blue;x\\a.jpg\r\n;\r\nTwo;x\\a.jpg"),
        ("c.jsonl", '\n{"image_id": "x/a.jpg", "captions": ["Red, blue", "Two"]}'),
    ],
)
def test_a_caption_table_however_it_was_saved(write, name, content):
    assert read(write(name, content)) == [("x/a.jpg#0", "Red, blue"), ("x/a.jpg#1", "Two")]


def test_a_table_with_questions_too_is_one_of_questions(write):
    assert read_annotations([write("q.csv", "image,caption,question\na.jpg,A dog,Why?")]).task == "answering"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "image,caption,caption\na.jpg,A dog,A cat", "two caption columns"),
        ("c.csv", "image,caption\na.jpg," + "x" * 2001, "caption a.jpg#0 is over the limit of 2,000"),
        ("c.token", "a.jpg#0\tA dog\tchecked", "line 1: expected"),
        ("c.json", coco(COCO_IMAGES, (9, "A dog")), "annotation 1: it is of image 9"),
        ("c.json", coco([{}], (9, "A dog")), "image 1 needs an id"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_captions_are_refused(write, name, content, message):
    with pytest.raises(RegionfeatError, match=f"{name}.*{message}"):
        read(write(name, content))


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("c.csv", "image,caption\na.jpg,A dog\nb.jpg,", "line 3: there is no caption"),
        ("c.token", "a.jpg#enc#0 A dog\na.jpg A cat", "line 2: expected"),
        ("c.json", coco(COCO_IMAGES, (7, "A dog"), (8, None)), "annotation 2: it needs"),
    ],
    ids=lambda value: value[:8],
)
def test_a_broken_caption_is_named_and_left_out(write, name, content, place):
    found = read_annotations([write(name, content)])
    assert ([caption.text for caption in found.questions], found.left_out[0][: len(place)]) == (["A dog"], place)


def test_vizwizs_rejected_and_precanned_captions_are_dropped(write):
    document = json.loads(coco([{"id": 0, "file_name": "a.jpg"}], (0, "Spam"), (0, "Too poor"), (0, "A dog")))
    document["annotations"][0]["is_rejected"] = document["annotations"][1]["is_precanned"] = True
    assert read(write("val.json", json.dumps(document))) == [("0#0", "A dog")]


def test_an_unknown_or_empty_karpathy_split_is_refused(write):
    with pytest.raises(RegionfeatError, match="image 2 needs"):
        read(write("k.json", karpathy("train", "trian")), split="train")
    with pytest.raises(RegionfeatError, match="no captions in the split test"):
        read(write("k.json", karpathy("train")), split="test")


def test_a_caption_dataset(tmp_path, prepare, caplog):
    rows = [("b.jpg", "A man's T-shirt."), ("a.jpg", "Dogs, running"), ("lost.jpg", "Gone")]
    report, dataset = prepare(write_captions(tmp_path / "mine.csv", rows))
    assert report == (2, 2, ["lost.jpg#0"], 0, "captions", [], [])
    assert (dataset.task, dataset.has_answers(), describe(dataset.path)["task"]) == ("captioning", True, "captioning")
    assert dataset.examples(["image", "text", "words", "answers"]).to_pydict() == {
        "image": ["photos/b.jpg", "photos/a.jpg"],
        "text": ["A man's T-shirt.", "Dogs, running"],
        "words": [["a", "man", "'s", "t-shirt"], ["dogs", "running"]],
        "answers": [[], []],
    }
    assert "1 of 3 captions" in caplog.text
    assert "answer" not in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "split", "image", "image_id"),
    [
        ("captions_train2014.json", coco(COCO_IMAGES, (8, "A dog")), "train", coco_name(8), 8),
        ("own.json", coco([{"id": 8, "file_name": "a.jpg"}], (8, "A dog")), None, "photos/a.jpg", 8),
        ("image_info_test2014.json", json.dumps({"images": COCO_IMAGES[:1]}), "test", coco_name(7), 7),
        ("dataset_coco.json", karpathy("train", "test"), "test", coco_name(8), 8),
        ("results.token", "b.jpg#0\tA dog", None, "photos/b.jpg", "b.jpg"),
    ],
    ids=["coco", "borrowed", "test server", "karpathy", "flickr"],
)
def test_results_name_images_as_the_annotations_do(tmp_path, write, prepare, name, content, split, image, image_id):
    _, dataset = prepare(write(name, content), split=split)
    assert dataset.images()["image"].to_pylist() == [image]
    assert dataset.has_answers() != name.startswith("image_info")
    write_results(tmp_path / "results.json", dataset, {image: "a cat"})
    assert json.loads((tmp_path / "results.json").read_text()) == [{"image_id": image_id, "caption": "a cat"}]


@pytest.mark.parametrize(
    ("path", "split", "format", "count"),
    [
        ("flickr8k", "val", "flickr", 1240),
        ("flickr8k/Flickr8k.token.txt", None, "flickr", 10_675),
        ("format-samples/karpathy", "train", "karpathy", 50),
    ],
)
def test_published_captions_are_recognised(real_data, path, split, format, count):
    found = read_annotations([real_data / path], split)
    assert (found.format, found.task, len(found.questions)) == (format, "captioning", count)


def test_cocos_published_captions_are_read_whole(real_data):
    path = real_data / "photos/captions_val2017.json"
    expected = [(str(row["image_id"]), row["caption"].strip()) for row in json.loads(path.read_text())["annotations"]]
    assert [(caption.image, caption.text) for caption in read_annotations([path]).questions] == expected


def test_markers_from_other_preprocessing_are_not_words():
    assert caption_tokens("<start> A cat <padding> sits . <END>") == ["a", "cat", "sits"]
