"""YOLO and Pascal VOC, which keep a file for each image."""

import numpy as np
import pytest

from regionfeat.data.annotations.boxes.annotated import find_image_ids
from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.errors import RegionfeatError
from tests.box_builders import NAMES, SIZE, assert_read_as, draw_scenes

BOX = "0 0.5 0.5 0.2 0.2"
SAVED = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]


def write(folder, files, encoding="utf-8", newline="\n"):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding, newline=newline)


def yolo_line(name, box, style):
    x1, y1, x2, y2 = np.divide(box, SIZE * 2)
    centred = f"{(x1 + x2) / 2:f} {(y1 + y2) / 2:f} {x2 - x1:f} {y2 - y1:f}"
    forms = centred, f"{centred} 0.87 ", centred.replace(".", ",").replace(" ", "\t"), f"{x1} {y2} {x2} {y1} {x1} {y1}"
    return f"{NAMES.index(name)} {forms[style % 4]}\n\n"


def voc(objects, filename="other.jpg"):
    def bndbox(x1, y1, x2, y2):
        return f"<bndbox><ymax>{y2}</ymax><xmax> {x2}.0 </xmax><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin></bndbox>"

    part = f"<part><name>head</name>{bndbox(3, 3, 5, 5)}</part>"
    things = "\n".join(f"<object>{part}<name>{name}</name>{bndbox(*box)}</object>" for name, box in objects)
    size = f"<size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>{size}{things}</annotation>"


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    "classes",
    [
        {"data.yaml": "nc: 3\nnames: [cat, 'traffic light', no]"},
        {"pets.yaml": "names:\n  2: no\n  0: Cat  # or kitten\n  1: traffic light", "other.yml": "a: ["},
        {"labels/train/classes.txt": "cat\ntraffic light\nno\n"},
        {"obj.names": "cat\ntraffic light\nno", "README.txt": "8 photos", "train.txt": "images/train/photo 0.jpg"},
    ],
)
def test_any_boxes_come_back_from_yolo(tmp_path, saved, classes):
    scenes = draw_scenes(SAVED.index(saved))
    for stem, objects in scenes.items():
        lines = (yolo_line(*thing, style) for style, thing in enumerate(objects))
        write(tmp_path, {f"labels/train/{stem}.txt": "".join(lines), **classes}, *saved)
    assert_read_as(tmp_path, scenes)
    assert_read_as(sorted((tmp_path / "labels/train").iterdir()), scenes)


@pytest.mark.parametrize("saved", SAVED)
def test_any_boxes_come_back_from_voc(tmp_path, saved):
    scenes = draw_scenes(SAVED.index(saved))
    write(tmp_path, {f"Annotations/{stem}.xml": voc(objects) for stem, objects in scenes.items()}, *saved)
    write(tmp_path, {"ImageSets/cat_train.txt": "000012 -1", "project.xml": "<project/>", "._a.xml": "\0"})
    assert {image.size for image in assert_read_as(tmp_path, scenes)} == {SIZE}


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    write(tmp_path, {"a.txt": f"{BOX} 0.1 0.1 2 0.9 0.9 1", "data.yaml": "kpt_shape: [2, 3]\nnames: [person]"})
    [image] = read_annotated_images(tmp_path / "data.yaml")
    np.testing.assert_allclose(image.boxes, [[0.4, 0.4, 0.6, 0.6]])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": f"{BOX}\n0 112 96 96 96"}, "a.txt, line 2: 112 is not a share"),
        ({"a.txt": "0.5 0.5 0.2 0.2 0"}, "the class is 0.5"),
        ({"a.txt": f"{BOX} 0.1 0.1 0.9"}, "polygon and a confidence, or a box and keypoints"),
        ({"a.txt": BOX, "data.yaml": "names: [a"}, "data.yaml does not list names"),
        ({"train/a.txt": BOX, "val/a.txt": BOX}, "2 label files are for the image a"),
        ({"a.txt": BOX, "a.xml": voc([])}, "holds both"),
        ({"a.xml": voc([("cat", [1, 2, 3, 4])])[:-20]}, "a.xml: it is not XML"),
        ({"a.xml": "<annotation><object><name>a</name></object></annotation>"}, "xmin of object 1"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY n SYSTEM "n">]>' + voc([("&n;", [1, 2, 3, 4])]), "n": "cat"}, "entity"),
    ],
)
def test_bad_labels_are_refused(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(RegionfeatError, match=message):
        read_annotated_images(tmp_path)


def test_labels_never_go_to_a_namesake_in_another_split(tmp_path):
    write(tmp_path, {f"labels/{split}/a.txt": BOX for split in ("train", "val")})
    write(tmp_path, {f"images/{split}/a.jpg": split for split in ("train", "val")})
    annotated = read_annotated_images(tmp_path / "labels")
    for image_id in ("a.jpg", "val/a.jpg", "./images/val/a.jpg"):
        assert find_image_ids(annotated, {image_id: str(tmp_path / "images/val/a.jpg")}, "") == [None, image_id]


def test_vocs_filename_counts_only_if_its_own_name_finds_nothing(tmp_path):
    stated = {"a": "b.jpg", "b": "a.jpg", "c": "C:\\photos\\e.jpg", "d": "a.jpg"}
    write(tmp_path, {f"{stem}.xml": voc([("cat", [1, 2, 3, 4])], name) for stem, name in stated.items()})
    files = {name: f"/photos/{name}" for name in ("a.jpg", "b.jpg", "e.jpg")}
    assert find_image_ids(read_annotated_images(tmp_path), files, "") == ["a.jpg", "b.jpg", "e.jpg", None]
