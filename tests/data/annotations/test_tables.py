"""One table, as people's tools save it."""

import itertools
import json
import random

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import regionfeat
from regionfeat.data.annotations.formats import read_annotations
from regionfeat.data.dataset.word_columns import words_of_texts
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io import json_stream
from regionfeat.data.io.files import digest
from regionfeat.pipelines.prepare import parts
from tests.builders import make_regions, make_store

PIECES = ["red", "it's", 'a "sign"', "one, two", "a;b", "x|y", "été", "猫", "=1+1", "two\nlines", "[sic]", "3.5"]
TEN = ["kite"] * 7 + ["bird"] * 3


def with_title(frame, path, separator):
    path.write_text(f"My questions{separator * 2}\r\n\r\n" + frame.to_csv(index=False, sep=separator), "utf-8-sig")


def through_parquet(frame, path):
    frame.to_parquet(path)
    pd.read_parquet(path).to_csv(path)  # which writes its lists as numpy does


SAVERS = {
    "q.csv": lambda frame, path: frame.to_csv(path),
    "numpy.csv": through_parquet,
    "semicolons.CSV": lambda frame, path: with_title(frame.rename(columns=str.upper), path, ";"),
    "bars.dat": lambda frame, path: frame.to_csv(path, sep="|", index=False),
    "unicode.txt": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "q.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient, indent=1)
        for orient in ("records", "columns", "index", "split", "table")
    },
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list")), "utf-16"),
    "q.parquet": lambda frame, path: frame.to_parquet(path),
    "q.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1, engine="openpyxl"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="q.csv", split=None, **columns):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_annotations([tmp_path / name], split, columns=columns)

    return read


def rows(found):
    return [(question.image, question.text, question.answers) for question in found.questions]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SAVERS)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, name, seed):
    chance = random.Random(seed)
    expected = [
        (
            f"a/{n}.jpg",
            "Is " + " ".join(chance.sample(PIECES, 3)),
            tuple(chance.choices(PIECES, k=chance.randint(1, 10))),
        )
        for n in range(20)
    ]
    frame = pd.DataFrame([(*row[:2], list(row[2])) for row in expected], columns=["Image ID", "question", "answers"])
    SAVERS[name](frame, tmp_path / name)
    found = read_annotations([tmp_path / name])
    assert (rows(found), found.left_out) == (expected, [])


@pytest.mark.parametrize("seed", range(20))
def test_streamed_json_equals_the_whole(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)

    def value(depth):
        members = [value(depth - 1) for _ in range(chance.randrange(4) if depth else 0)]
        return chance.choice([members, dict(zip(PIECES, members, strict=False)), 1e-7, 123456, None, *PIECES[:5]])

    document = {"info": 10**30, "data": [value(3) for _ in range(30)], "none": [], "last": -1.5}
    (path := tmp_path / "a.json").write_text(text := json.dumps(document, indent=chance.choice([None, 2])))
    monkeypatch.setattr(json_stream, "_READ_CHARACTERS", chance.randrange(1, 60))
    listed = [("data", number, item) for number, item in enumerate(document["data"], start=1)]
    assert list(json_stream.json_items(path)) == [("info", None, 10**30), *listed, ("last", None, -1.5)]
    path.write_text(text[: chance.randrange(1, len(text))])
    with pytest.raises(RegionfeatError, match="not valid JSON"):
        list(json_stream.json_items(path))


@pytest.mark.parametrize(
    ("cell", "answers", "credits"),
    [
        ("[2 2 3]", ("2", "2", "3"), None),
        ("[0, 1]", ("[0, 1]",), None),
        ("[unreadable]", ("[unreadable]",), None),
        ({"answer": "kite", "confidence": "yes"}, ("kite",), None),
        ("[np.str_('a'), nan, np.int64(2)]", ("a", "2"), None),
        ("{'ids': array(['a', 'b'], dtype=object), 'weights': array([1. , 0.5])}", ("a", "b"), (1, 0.5)),
        ({"answer": 1, "answer_id": 1}, ("1",), None),
        ({"answer": 3}, ("3",), None),
        ({"answer": ["a", "b"], "answer_id": [1, 2]}, ("a", "b"), None),
        ("[{'answer': 'a', 'id': 1}\n {'answer': 'b', 'id': 2}]", ("a", "b"), None),
        ({"kite": 1, "bird": 0.5, "emu": None}, ("kite", "bird"), (1, 0.5)),
        ({"ids": ["kite"], "weights": [0.5]}, ("kite",), (0.5,)),
    ],
)
def test_what_an_answer_may_be(read, cell, answers, credits):
    [question] = read([{"image": "a", "question": "Why?", "answer": cell}], "q.json").questions
    assert (question.answers, question.credits) == (answers, credits)


@pytest.mark.parametrize("separator", "\t|")
def test_a_stray_quotation_mark_swallows_no_row(read, separator):
    texts = ['" A kite', "Two boats", 'Open . "', '"Stop" is written', 'Last "']
    lines = [f"image{separator}caption", *(f"{n}{separator}{text}" for n, text in enumerate(texts))]
    assert [caption.text for caption in read("\n".join(lines)).questions] == texts


@pytest.mark.parametrize(
    ("broken", "problem"),
    [
        ("2.jpg,Red, or blue?,red", "there are more cells than columns; quote text that holds ','"),
        (",Why?,so", "there is no image"),
        ('2.jpg,"Why?,so', "a quotation mark is out of place"),
        ("2.jpg,Why?,", "there is no answer"),
    ],
)
def test_a_few_broken_rows_are_left_out_and_many_are_refused(read, broken, problem):
    good = '1.jpg,What?,a\n{}\n3.jpg,"Who?",b\n'
    found = read("image,question,answer\n" + good.format(broken))
    assert (rows(found), found.left_out) == (
        [("1.jpg", "What?", ("a",)), ("3.jpg", "Who?", ("b",))],
        [f"line 3: {problem}"],
    )
    many = "image,question,answer\n" + good.format(broken) * 11
    if problem == "there is no answer":
        assert len(read(many).questions) == 33
    else:
        with pytest.raises(RegionfeatError, match=r"line 3: .*11 of its 33 records"):
            read(many)


def test_a_broken_line_of_json_spoils_no_other(read):
    found = read('{"image": "a", "capt\n{"image": "b", "caption": "B"}\n{"image": "c", "caption": "C"}', "c.jsonl")
    assert (len(found.questions), found.left_out[0][:28]) == (2, "line 1: it is not valid JSON")


def test_unknown_columns_are_listed_and_can_be_named(read):
    lines = '{"question_id": 1, "image": "a.jpg", "text": "Is it?", "label": "yes"}\n'
    with pytest.raises(RegionfeatError, match=r"columns 'question_id', 'image', 'text', 'label'.*--column"):
        read(lines, "q.json")
    assert rows(read(lines, "q.json", question="text", answer="label")) == [("a.jpg", "Is it?", ("yes",))]
    with pytest.raises(RegionfeatError, match="none is 'txet'"):
        read(lines, "q.json", question="txet")
    with pytest.raises(RegionfeatError, match="header row is needed"):
        read("a|colour|what colour?|red\n", "q.txt")
    assert read("image,question,caption\na,Why?,A dog", caption="caption").task == "captioning"


def test_another_encoding_is_refused_by_name(tmp_path):
    (tmp_path / "q.csv").write_bytes("image,caption\na,café".encode("cp1252"))
    with pytest.raises(RegionfeatError, match="Windows-1252"):
        read_annotations([tmp_path / "q.csv"])


def test_a_split_column_is_obeyed(read):
    table = "image,caption,split\na,A,train\nb,B,Validation\nc,C,TRAIN\nd,D,\n"
    found = read(table, "train.csv", "train")
    assert ([c.image for c in found.questions], found.left_out) == (["a", "c"], ["line 5: there is no split"])
    assert [caption.image for caption in read(table, "train.csv", "val").questions] == ["b"]
    assert len(read(table, "train.csv", "all").questions) == 4
    for split, message in ((None, "several splits: TRAIN, Validation, train"), ("test", "no split 'test'")):
        with pytest.raises(RegionfeatError, match=message):
            read(table, "train.csv", split)


def test_sheets_and_keys_are_splits(read, tmp_path):
    workbook = openpyxl.Workbook()
    for name in ("train", "test"):
        sheet = workbook.create_sheet(name)
        sheet.append(["image", "question", "answer"])
        sheet.append([42, f"In {name}?", 2])
        sheet.append([None, "And?", "no"])
        sheet.merge_cells("A2:A3")
    workbook.save(tmp_path / "q.xlsx")
    assert rows(read_annotations([tmp_path / "q.xlsx"], "test")) == [
        ("42", "In test?", ("2",)),
        ("42", "And?", ("no",)),
    ]
    with pytest.raises(RegionfeatError, match="several splits: test, train"):
        read({name: [{"image": name, "caption": "A"}] for name in ("train", "test")}, "c.json")


def test_parquets_image_files_go_by_the_ids_that_extract_gives(tmp_path):
    images = [{"bytes": b"a", "path": "a.jpg"}, {"bytes": b"b", "path": None}]
    pq.write_table(pa.table({"image": images, "text": ["A", "B"]}), tmp_path / "0.parquet")
    assert [caption.image for caption in read_annotations([tmp_path]).questions] == ["a.jpg", "0.parquet/1"]


PUBLISHED = {
    "VizWiz/val.json": [
        {"image": "42.jpg", "question": "Q?", "answers": [{"answer": a} for a in TEN], "answerable": 1}
    ],
    "TextVQA/TextVQA_0.5.1_val.json": {
        "data": [{"question_id": 7, "image_id": "42", "question": "Q?", "answers": TEN, "image_classes": ["Kite"]}],
        "dataset_type": "val",
    },
    "A-OKVQA/aokvqa_v1p0_val.json": [
        {"split": "val", "image_id": 42, "question_id": "x", "question": "Q?", "choices": ["a"], "direct_answers": TEN}
        | {"difficult_direct_answer": False}
    ],
    "LXMERT/valid.json": [{"question_id": 7, "img_id": "42.jpg", "sent": "Q?", "label": {"bird": 0.9, "kite": 1}}],
    "CLEVR/CLEVR_val_questions.json": {
        "info": {"split": "val"},
        "questions": [
            {"image_index": 0, "image_filename": "42.jpg", "question": "Q?", "answer": "kite", "split": "val"}
        ],
    },
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tables_need_no_option(tmp_path, name):
    store = make_store(tmp_path / "store", [make_regions("vg/42.jpg", 0), make_regions("000000000042.jpg", 1)])
    (path := tmp_path / name).parent.mkdir()
    path.write_text(json.dumps(PUBLISHED[name]))
    path.with_name("train.json").write_text(json.dumps([{"image": "other.jpg", "question": "Other?"}]))
    regionfeat.prepare_dataset(store, path.parent, tmp_path / "out", split="val", parser="none")
    dataset = regionfeat.open_dataset(tmp_path / "out")
    image = "000000000042.jpg" if name.startswith("A-OKVQA") else "vg/42.jpg"
    assert dataset.examples(["image", "text", "main_answer"]).to_pylist() == [
        {"image": image, "text": "Q?", "main_answer": "kite"}
    ]
    assert dataset.examples().to_pylist()[0].get("credits") == (pytest.approx([0.9, 1]) if "LXMERT" in name else None)
    assert dataset.match == ("exact" if name.startswith("CLEVR") else "vqa")


@pytest.fixture
def prepare(tmp_path):
    store = make_store(tmp_path / "store", [make_regions(f"{n}.jpg", n) for n in range(60)])
    lines = [f"{n % 60}{'.jpg' * (n % 7 % 2)},Is it {n * 37 % 101}?,{n}" for n in range(200)]
    (tmp_path / "q.csv").write_text("\n".join(["image,question,answer", *lines]))

    def prepare(name, **options):
        regionfeat.prepare_dataset(store, tmp_path / "q.csv", tmp_path / name, parser="none", **options)
        return regionfeat.open_dataset(tmp_path / name)

    return prepare


def test_shares_divide_by_image_in_any_order(prepare):
    train = prepare("train", shares="train=0.7,val=0.15,test=0.15", split="train")
    others = [prepare(name, shares={"test": 0.15, "val": 0.15, "train": 0.7}, split=name) for name in ("val", "test")]
    images = [dataset.images()["image"].to_pylist() for dataset in (train, *others)]
    assert sorted(itertools.chain(*images)) == sorted(f"{n}.jpg" for n in range(60))
    assert (sum(map(len, (train, *others))), 32 < len(images[0]) < 52) == (200, True)
    with pytest.raises(RegionfeatError, match="add up to 1"):
        prepare("bad", shares="train=0.7,test=0.2", split="train")


def test_a_dataset_of_many_blocks_equals_one_of_one(prepare, monkeypatch):
    whole = prepare("whole").examples()
    monkeypatch.setattr(parts, "_PART_ROWS", 15)
    monkeypatch.setattr(parts, "_BLOCK_ROWS", 45)
    dataset = prepare("blocks")
    assert (dataset.examples().to_pylist(), max(map(len, dataset.example_blocks()))) == (whole.to_pylist(), 45)
    regionfeat.export(dataset.path, "parquet", out := dataset.path.with_name("export"), shard_size=19)
    exported = pa.concat_tables(map(pq.read_table, sorted(out.glob("*.parquet"))))
    assert exported.select(["id", "image", "words"]) == whole.select(["id", "image", "words"])


@pytest.mark.parametrize("version", [1, 2])
def test_a_column_has_the_words_of_its_texts(version):
    chance = random.Random(version)
    pieces = [*"aΣ1 -/.,!=<'\u0301猫カ\t", " ", " ", "n't", "'s", "km", "²"]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(5000)]
    words = words_of_texts(pa.chunked_array([texts[:9], texts[9:]]), "answering", version)
    assert words.to_pylist() == [tokenise(text, version) for text in texts]


def test_a_folders_unreadable_table_is_not_passed_over(tmp_path):
    (tmp_path / "train.csv").write_bytes("image,caption\na,café".encode("cp1252"))
    (tmp_path / "test.csv").write_text("image,caption\nb,A dog")
    (tmp_path / "classes.csv").write_text("number,name\n1,dog")
    assert len(read_annotations([tmp_path], "test").questions) == 1
    with pytest.raises(RegionfeatError, match=r"train\.csv is not UTF-8"):
        read_annotations([tmp_path])


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"image_id": "a", "caption_str": "One", "reference_strs": ["One", "Two"]}, ("a#0", "a", "any", "One")),
        ({"image_id": 9, "file_name": "a.jpg", "caption": "One"}, ("9#0", "a.jpg", "any", "One")),
        ({"image": "a", "query": "dog", "caption": "One"}, ("a#0", "a", "any", "One")),
        ({"img_id": "9", "sent": "Why?", "label": {"so": 1}}, ("0", "9", "visual-genome", "Why?")),
    ],
)
def test_which_of_several_columns_counts(read, record, expected):
    assert [question[:4] for question in read({"data": [record]}, "a.json").questions] == [expected]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"annotations": [{"image_id": s, "caption": "A", "split": s} for s in ("train", "val2014")]}),
        ("a.json", {s: {"imageId": s, "question": "Why?", "split": s} for s in ("train", "val2014")}),
        (
            "a.json",
            {
                "questions": [
                    {"image_id": s, "question_id": s, "question": "?", "split": s} for s in ("train", "val2014")
                ]
            },
        ),
        ("val.json", {f"{s}_data": [{"image": s, "caption": "A"}] for s in ("train", "val2014")}),
        ("a.jsonl", '{"image": "val2014", "caption": "A", "split": "val"}\n{"image": "b", "caption": "B"}'),
    ],
)
def test_no_layout_hides_a_split(read, name, content):
    assert [question.image for question in read(content, name, "val").questions] == ["val2014"]


@pytest.mark.parametrize(("name", "header"), [("train_val.csv", "image,caption"), ("a.csv", "image,caption,split")])
def test_a_split_that_nothing_marks_is_refused(read, name, header):
    with pytest.raises(RegionfeatError, match="has no split 'val'"):
        read(f"{header}\na,A", name, "val")


def test_hugging_faces_folders_and_parts(tmp_path):
    for split in ("train", "test"):
        (folder := tmp_path / "images" / split).mkdir(parents=True)
        (folder / "metadata.jsonl").write_text('{"file_name": "1.jpg", "text": "A"}')
    assert [caption.image for caption in read_annotations([tmp_path / "images"], "test").questions] == ["test/1.jpg"]
    (folder := tmp_path / "data").mkdir()
    for part in range(2):
        pq.write_table(
            pa.table({"image": [f"{part}"], "question": ["?"]}), folder / f"train-{part:05}-of-00002.parquet"
        )
        if not part:
            with pytest.raises(RegionfeatError, match="lacks 1 of its 2 parts"):
                read_annotations([folder], "train")
    assert [question[:2] for question in read_annotations([folder], "train").questions] == [("0", "0"), ("1", "1")]


def test_a_datasets_digest_is_that_of_its_rows_and_graphs_as_json(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr("regionfeat.data.annotations.annotation_table._ROWS_AT_ONCE", 7)
    graphs = {f"{n}.jpg": {"objects": {"1": {"name": f"thing{n}"}}} for n in range(60)}
    (tmp_path / "graphs.json").write_text(json.dumps(graphs))
    dataset = prepare("whole", scene_graphs=tmp_path / "graphs.json")
    rows = [[*list(row.values())[1:3], "any", *list(row.values())[3:9]] for row in dataset.examples().to_pylist()]
    names = dict(zip(*dataset.images(["image", "known_as"]).to_pydict().values(), strict=True))
    scenes = {f"{n}.jpg": ["annotated", [[0, f"thing{n}", []]], []] for n in range(60)}
    assert dataset.manifest.annotations.digest == digest([rows, names, scenes])


def test_a_repeated_id_is_refused(read):
    with pytest.raises(RegionfeatError, match="2 questions have the id 7"):
        read("id,image,question\n7,a,Why?\n8,a,How?\n7,b,Who?")
