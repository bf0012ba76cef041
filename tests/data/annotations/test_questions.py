import json

import pytest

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
    assert read == read_annotations([tmp_path / "train"])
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
    assert read_annotations([tmp_path / "train"]) == clean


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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", 'image,question,answer\na/1.jpg,"Red, or blue?",red\n2.jpg,How many?,2\n'),
        (
            "q.CSV",
            "My questions;;\r\n;;\r\nAnswer; Image ;QUESTION\r\nred;a\\1.jpg;Red, or blue?\r\n;;\r\n2;2.jpg;How many?",
        ),
        ("q.txt", "\ufeffimage\tquestion\tanswer\t\na/1.jpg\tRed, or blue?\tred\t\n2.jpg\tHow many?\t2\n"),
        (
            "q.jsonl",
            '{"image": "a/1.jpg", "question": "Red, or blue?", "answer": ["red"]}\n\n'
            '{"Image": "2.jpg", "question": "How many?", "answer": 2}',
        ),
    ],
)
def test_a_table_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert [(q.image, q.text, q.answers) for q in read_annotations([tmp_path / name]).questions] == [
        ("a/1.jpg", "Red, or blue?", ("red",)),
        ("2.jpg", "How many?", ("2",)),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("picture,text\n1.jpg,Why?", "no header row"),
        ("image,question,answer\n1.jpg,Red, or blue?,red", "line 2: more cells"),
        ("image,question,answer\n1.jpg,Why?,so\n,Why?,so", "line 3: there is no image"),
        ('image,question,answer\n1.jpg,"Why?,so\n2.jpg,How?,so', "quotation mark"),
    ],
)
def test_a_malformed_table_is_refused(tmp_path, content, message):
    (tmp_path / "q.csv").write_text(content)
    with pytest.raises(RegionfeatError, match=message):
        read_annotations([tmp_path / "q.csv"])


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
