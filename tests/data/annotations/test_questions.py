import json
import random

import pytest

from regionfeat.data.annotations import gqa
from regionfeat.data.annotations.formats import read_annotations
from regionfeat.data.annotations.image_ids import ImageFinder
from regionfeat.data.annotations.scene_graphs import read_scene_graphs
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError
from tests.builders import write_cocoqa, write_vqa

COCOQA = [(9, "what is on the mat", "cat", 0), (25, "how many dogs are there", "two", 1)]
VQA = [(9, "Is it red?", ["yes"] * 7 + ["no"] * 3), (25, "What is it?", ["cup"] * 10)]


def test_cocoqa_by_folder_and_by_split(tmp_path):
    write_cocoqa(tmp_path / "train", COCOQA)
    write_cocoqa(tmp_path / "test", COCOQA[:1])
    read = read_annotations([tmp_path], split="train")
    assert list(read.questions) == list(read_annotations([tmp_path / "train"]).questions)
    assert [(q.image, q.text, q.answers, q.answer_type) for q in read.questions] == [
        ("9", "what is on the mat", ("cat",), "object"),
        ("25", "how many dogs are there", ("two",), "number"),
    ]
    with pytest.raises(RegionfeatError, match=r"several splits.*--split"):
        read_annotations([tmp_path])
    with pytest.raises(RegionfeatError, match="no split 'val'"):
        read_annotations([tmp_path], split="val")


def test_cocoqa_as_windows_saves_it(tmp_path):
    clean = read_annotations([write_cocoqa(tmp_path / "train", COCOQA)])
    for path in list((tmp_path / "train").iterdir()):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
        path.rename(path.with_name(path.name.upper()))
    assert list(read_annotations([tmp_path / "train"]).questions) == list(clean.questions)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("answers.txt", "cat\n", "answers.txt has 1"),
        ("answers.txt", "\ntwo\n", "answers.txt has 1"),
        ("img_ids.txt", "9\nx\n", "entry 2, 'x'"),
        ("types.txt", "0\n7\n", "entry 2, '7'"),
        ("questions.txt", "a\n" + "b" * 2001, "2,000 characters"),
    ],
)
def test_malformed_cocoqa_is_refused(tmp_path, name, content, message):
    (write_cocoqa(tmp_path / "train", COCOQA) / name).write_text(content)
    with pytest.raises(RegionfeatError, match=message):
        read_annotations([tmp_path])


def test_vqa_pairs_answers_by_question_id_and_splits_by_name(tmp_path):
    write_vqa(tmp_path, VQA)
    write_vqa(tmp_path, VQA[:1], "val2014")
    write_vqa(tmp_path, [(1, "Why?", None)], "test2015")
    write_vqa(tmp_path, [(1, "Why?", None)] * 2, "test-dev2015")
    first, second = read_annotations([tmp_path], "train").questions
    assert (first.id, first.image, first.main_answer, first.answers) == ("100", "9", "yes", tuple(VQA[0][2]))
    assert (second.text, second.question_type) == ("What is it?", "what")
    assert [question.answers for question in read_annotations([tmp_path], "test").questions] == [()]
    assert len(read_annotations(list(tmp_path.glob("*val2014*"))).questions) == 1


def test_vqa_v1_is_read_once_though_it_has_two_question_files(tmp_path):
    write_vqa(tmp_path, VQA, prefix="")
    document = json.loads((tmp_path / "OpenEnded_mscoco_train2014_questions.json").read_text())
    for question in document["questions"]:
        question["multiple_choices"] = ["yes", "no"]
    (tmp_path / "MultipleChoice_mscoco_train2014_questions.json").write_text(json.dumps(document))
    assert len(read_annotations([tmp_path]).questions) == 2


def test_vqa_files_that_do_not_belong_together_are_refused(tmp_path):
    [questions] = write_vqa(tmp_path / "a", VQA).glob("*questions.json")
    [annotations] = write_vqa(tmp_path / "b", VQA[::-1]).glob("*annotations.json")
    with pytest.raises(RegionfeatError, match="no answers for question 100"):
        read_annotations([questions, annotations])
    with pytest.raises(RegionfeatError, match="questions file too"):
        read_annotations([annotations])


def test_vqa_cp_is_two_bare_lists_of_cocos_photos(tmp_path):
    for split, image in (("train", 9), ("test", 25)):
        shared = {"question_id": 1, "image_id": image, "coco_split": "val2014"}
        answers = {"answers": [{"answer": "kite"}] * 10, "multiple_choice_answer": "kite", "answer_type": "other"}
        (tmp_path / f"vqacp_v2_{split}_questions.json").write_text(json.dumps([shared | {"question": "What?"}]))
        (tmp_path / f"vqacp_v2_{split}_annotations.json").write_text(json.dumps([shared | answers]))
    read = read_annotations([tmp_path], "test")
    assert (read.format, [q[:5] for q in read.questions]) == ("vqa", [("1", "25", "coco", "What?", ("kite",) * 10)])


@pytest.mark.parametrize("seed", range(5))
def test_gqa_is_read_whole_wherever_a_read_ends(tmp_path, monkeypatch, seed):
    chance, awkward = random.Random(seed), '}, "12": {"a'
    records = {
        chance.choice([f"{n:08}", f"q{n}x"]): {
            "semantic": [{"argument": awkward}, {}],
            "annotations": {"question": {"2": "77"}, "answer": {}},
            "question": f"Is {awkward} {n}?",
            "imageId": f"n{n}",
            "answer": "no",
        }
        for n in range(60)
    }
    path = tmp_path / "val_all_questions.json"
    path.write_text(json.dumps(records, indent=chance.choice([None, 1])), chance.choice(["utf-8-sig", "utf-16"]))
    monkeypatch.setattr(gqa, "_READ_CHARACTERS", chance.randrange(20, 900))
    read = [(q.id, q.image, q.text) for q in read_annotations([path]).questions]
    assert read == [(key, record["imageId"], record["question"]) for key, record in records.items()]


def test_the_published_files_are_recognised(real_data):
    assert len(read_annotations([real_data / "coco-vqa/cocoqa"], "test").questions) == 989
    questions = read_annotations([real_data / "coco-vqa/vqa2"]).questions
    assert len(questions) == 3051
    assert {len(question.answers) for question in questions} == {10}


STORED = ["vg/42.jpg", "val2014/COCO_val2014_000000000042.jpg", "val2017/000000000007.jpg", "8", "a/x.png", "b/x.png"]
STORED += ["abstract_v002_val2015_000000000042.png"]


@pytest.mark.parametrize(
    ("reference", "naming", "expected"),
    [
        ("42", "coco", STORED[1]),
        ("42", "any", "vg/42.jpg"),
        ("7", "coco", STORED[2]),
        ("8", "coco", "8"),
        ("a/x.png", "any", "a/x.png"),
        ("42.jpg", "any", "vg/42.jpg"),
        ("COCO_val2014_000000000042", "any", STORED[1]),
        ("c/x.png", "any", None),
        ("./a/x.png", "any", "a/x.png"),
        ("/home/me/a/x.png", "any", "a/x.png"),
        ("42.left", "any", None),
        ("2", "coco", None),
        ("7", "any", STORED[2]),
        ("7", "file-names", None),
        ("7", "abstract", None),
        ("42", "abstract", STORED[-1]),
    ],
)
def test_references_find_their_image(reference, naming, expected):
    assert ImageFinder(STORED).find(reference, naming) == expected


def test_coco_numbers_never_find_visual_genome_images():
    assert ImageFinder(["vg/42.jpg"]).find("42", "coco") is None


@pytest.mark.parametrize("imported", ["42", "COCO_val2014_000000000042"])
@pytest.mark.parametrize("reference", ["42", "val2014/COCO_val2014_000000000042.jpg"])
def test_imported_images_are_found_by_number_and_by_path(imported, reference):
    assert ImageFinder([imported, "420"]).find(reference, "coco") == imported


def test_an_ambiguous_reference_is_cured_by_a_prefix():
    with pytest.raises(RegionfeatError, match="--images"):
        ImageFinder(STORED).find("x", "any")
    assert ImageFinder(STORED, "b/").find("x", "any") == "b/x.png"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("What's the man\N{RIGHT SINGLE QUOTATION MARK}s T-shirt?", "what 's the man 's t shirt"),
        ("Isn't it 3:30, or 1,000.5?", "is n't it 3:30 or 1,000.5"),
        ("'Stop' at the CAFÉ", "stop at the café"),
        ("?", ""),
    ],
)
def test_tokeniser(text, words):
    assert tokenise(text) == words.split()


def test_daquar_names_its_image_in_the_question(tmp_path):
    path = tmp_path / "qa.894.raw.train.txt"
    path.write_text("what is on the desk in the image3 ?\ntape_dispenser, book\nhow many are in this image16 ?\n2\n")
    assert [(q.image, q.text, q.main_answer) for q in read_annotations([tmp_path], "train").questions] == [
        ("image3", "what is on the desk ?", "book, tape_dispenser"),
        ("image16", "how many are ?", "2"),
    ]
    path.write_text("what is in the image3 ?\nwhat is in the image4 ?\nbed\n")
    with pytest.raises(RegionfeatError, match="line 1: the question has no answer"):
        read_annotations([path])


@pytest.mark.parametrize(
    ("path", "split", "format", "count"),
    [
        ("daquar", "test", "daquar", 4823),
        ("gqa", "val", "gqa", 1358),
        ("gqa/testdev_questions_sample.json", None, "gqa", 2),
        ("visual-genome", None, "visual-genome", 13_772),
    ],
)
def test_more_published_files_are_recognised(real_data, path, split, format, count):
    read = read_annotations([real_data / path], split)
    assert (read.format, len(read.questions)) == (format, count)


def test_published_scene_graphs_are_read_whole(real_data):
    graphs = read_scene_graphs([real_data / "gqa/sceneGraphs_sample.json"]).values()
    assert [sum(len(getattr(graph, part)) for graph in graphs) for part in ("objects", "relations")] == [59, 178]
    folder = real_data / "format-samples/visual-genome"
    graph = read_scene_graphs([folder / "attributes.json", folder / "relationships.json"])["1"]
    triples = {(graph.objects[s].name, predicate, graph.objects[o].name) for s, predicate, o, _ in graph.relations}
    assert ("shade", "on", "sidewalk") in triples
    assert any(thing.attributes for thing in graph.objects)
