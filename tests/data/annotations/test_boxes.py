import json

import numpy as np
import pytest

from regionfeat.data.annotations.boxes import read_annotated_images
from regionfeat.data.errors import RegionfeatError

BOXES = [[1, 2, 11, 22], [5.5, 6, 7, 8]]


def read(tmp_path, name, content):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_annotated_images(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "image,x1,y1,x2,y2\na.jpg,1,2,11,22\na.jpg,5.5,6,7,8\n"),
        (
            "a.csv",
            "My boxes\n\nFilename;Width;Height;XMin;YMin;XMax;YMax\na.jpg;9;9;1;2;11;22\n;;\na.jpg;9;9;5,5;6;7;8",
        ),
        ("a.tsv", "x\ty\tw\th\timage\r\n1\t2\t10\t20\ta.jpg\r\n5.5\t6\t1.5\t2\ta.jpg\r\n"),
        (
            "a.jsonl",
            "\n".join(json.dumps(dict(zip(["x1", "y1", "x2", "y2"], b, strict=True), image="a.jpg")) for b in BOXES),
        ),
    ],
)
def test_tables_read_alike_however_saved(tmp_path, name, text):
    [image] = read(tmp_path, name, text)
    assert (image.reference, image.boxes.tolist()) == ("a.jpg", BOXES)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,10,10,5,20", "line 2: the box ends before it starts"),
        ("a.jpg,1,1,wide,20", "line 2: x2 is 'wide'"),
        ('a.jpg,1,1,"1,024",20', "could be over 1000"),
        ("a.jpg,0.1,0.1,0.5,1", "in pixels"),
        ("a.jpg,1,1,nan,20", "not four numbers"),
        ("", "no boxes"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, row, message):
    with pytest.raises(RegionfeatError, match=message):
        read(tmp_path, "a.csv", f"image,x1,y1,x2,y2\n{row}\n")


def test_visual_genomes_files_are_joined_and_nameless_boxes_keep_their_rows(tmp_path):
    man, blank = {"object_id": 9, "x": 1, "y": 2, "w": 10, "h": 20}, {"object_id": 3, "x": 7, "y": 6, "w": -1.5, "h": 2}
    files = {
        "objects.json": [{"image_id": 4, "objects": [man | {"names": ["Man."]}, blank | {"names": []}]}],
        "attributes.json": [{"image_id": 4, "attributes": [blank, man | {"attributes": ["Tall"]}]}],
        "image_data.json": [{"image_id": 4, "width": 30, "height": 40, "coco_id": 77}],
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    [image] = read_annotated_images(tmp_path)
    assert image.boxes.tolist() == BOXES
    assert (image.names, image.attributes, image.size, image.coco_id) == (("man", ""), (("tall",), ()), (30, 40), 77)


def test_coco_instances_equal_pycocotools(real_data):
    path = real_data / "photos/instances_val2017.json"
    coco, images = pytest.importorskip("pycocotools.coco").COCO(path), read_annotated_images(path)
    assert len(images) == 24
    for image in images:
        records = coco.imgToAnns[int(image.reference)]
        sides = np.hstack([image.boxes[:, :2], image.boxes[:, 2:] - image.boxes[:, :2]])
        np.testing.assert_allclose(sides, np.reshape([record["bbox"] for record in records], (-1, 4)), atol=1e-3)
        assert image.names == tuple(coco.cats[record["category_id"]]["name"] for record in records)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("visual-genome", (415, 0)),
        ("gqa/sceneGraphs_sample.json", (4, 178)),
        ("vrd/annotations_test.json", (848, 6432)),
    ],
)
def test_published_files_have_their_stated_counts(real_data, name, counts):
    images = read_annotated_images(real_data / name)
    assert (len(images), sum(len(image.relations) for image in images)) == counts
    inside = np.concatenate([(image.boxes[:, 2:] <= image.size).all(axis=1) for image in images if image.size])
    assert inside.mean() > 0.97  # which swapped axes would not be
