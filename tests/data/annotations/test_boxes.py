import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.annotations.scene_graphs import read_scene_graphs
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.regions import Relation, SceneGraph, SceneObject
from tests.box_builders import SIZE, assert_read_as, draw_scenes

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
        ("a.jpg,1,1,nan,20", "x2 is 'nan', not a number"),
        ("a.jpg,1,1,9,9\n,1,1,9,9", "line 3: there is no image"),
        ('a.jpg,1.024,"1,5",1.100,20', "among decimal commas, 1.024"),
        ("", "no boxes"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, row, message):
    with pytest.raises(RegionfeatError, match=message):
        read(tmp_path, "a.csv", f"image,x1,y1,x2,y2\n{row}\n")


LAYOUTS = {
    "x1 y1 x2 y2": lambda x1, y1, x2, y2: (x1, y1, x2, y2),
    "YMax XMax YMin XMin": lambda x1, y1, x2, y2: (y2, x2, y1, x1),
    "x0 y0 x1 y1": lambda x1, y1, x2, y2: (x1, y1, x2, y2),
    "left top width height": lambda x1, y1, x2, y2: (x1, y1, x2 - x1, y2 - y1),
    "cx cy bbox_w bbox_h": lambda x1, y1, x2, y2: ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1),
}


def save_table(path, records):
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"data": records}, indent=1))
    elif path.suffix == ".txt":  # Excel's "Unicode text"
        path.write_text("".join("\t".join(map(str, row)) + "\r\n" for row in rows), "utf-16")
    else:
        path.write_text("\n".join(",".join(map(str, row)) for row in rows), "utf-8-sig")


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".json", ".parquet", ".xlsx"])
@pytest.mark.parametrize("scale", [(1, 1), SIZE])
def test_any_boxes_come_back_from_any_table(tmp_path, suffix, scale):
    for seed, (headings, numbers) in enumerate(LAYOUTS.items()):
        scenes, records = draw_scenes(seed), []
        for stem, objects in scenes.items():
            for name, box in objects:
                cells = zip(headings.split(), numbers(*np.divide(box, scale * 2).tolist()), strict=True)
                records.append({"File name": stem, "class": name, **dict(cells)})
        save_table(tmp_path / f"boxes{suffix}", records)
        assert_read_as(tmp_path / f"boxes{suffix}", scenes)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("image,x,y,width,height\na,1,2,10,20", None),
        ("image,x,y,w,h,width,height\na,1,2,10,20,64,48", (64, 48)),
        ("image,x,y,width,height,image_width,image_height\na,1,2,10,20,64,48", (64, 48)),
        ("image,width,height,xmin,ymin,xmax,ymax\na,64,48,1,2,11,22", (64, 48)),
        ("image,width,height,xmin,ymin,xmax,ymax\na,10,20,1,2,11,22", None),
        ("image,width,height,xmin,ymin,xmax,ymax\na,0,,1,2,11,22\na,,,,,,", None),
        ('image,xyxy\na,"[1, 2, 11, 22]"', None),
        ('{"image": "a", "width": 64, "height": 48, "box": {"x": 1, "y": 2, "w": 10, "h": 20}}', (64, 48)),
    ],
)
def test_width_and_height_are_the_images_unless_they_are_the_boxs(tmp_path, text, size):
    [image] = read(tmp_path, "a.txt", text)
    assert (image.boxes.tolist(), image.size) == (BOXES[:1], size)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,x,y,w,h\na,0.5,0.85,1.02,0.3", "corner or a centre"),
        ("a.json", [{"image_id": 1, "bbox": [0.5, 0.85, 1.02, 0.3]}], "corner or a centre"),
        ("a.json", {"1": {"objects": {"2": {"x": 0.1, "y": 0.1, "w": 0.5, "h": 0.5}}}}, "corner or a centre"),
        ("a.csv", 'image,bbox\na,"[1, 2, 30, 40]"', "line 2: a box as a bare list"),
        ("a.json", [{"file_name": "a", "objects": {"bbox": [[1, 2, 3, 4]], "categories": [0]}}], "a bare list"),
        ("a.csv", "image,x1,y1,x2,y2,x3,y3\na,1,2,3,4,5,6", "polygon"),
        ("a.csv", "image,west,north\na,1,2", "has the columns 'image', 'west', 'north'; .* x1, y1, x2, y2"),
    ],
)
def test_what_could_be_read_two_ways_is_refused(tmp_path, name, content, message):
    with pytest.raises(RegionfeatError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("b.jpg,64,48,1,2,9,9\nb.jpg,64,48,1,?,9,9", "line 4: y1 is '?'"),
        ("b.jpg,64,48,1,2,9,9,9", "line 3: there are more cells"),
        ("b.jpg,64,48,1,2,9,9\nb.jpg,32,24,1,2,9,9", "two sizes, 64x48 and 32x24"),
        ("b.jpg,64,48,0.1,0.2,0.9,0.9", "mixes boxes in pixels"),
    ],
)
def test_a_broken_row_spoils_only_its_image(tmp_path, rows, problem):
    sound, broken = read(tmp_path, "a.csv", f"image,width,height,x1,y1,x2,y2\na.jpg,64,48,1,2,11,22\n{rows}")
    assert (sound.boxes.tolist(), sound.problem) == (BOXES[:1], None)
    assert problem in broken.problem


@pytest.mark.parametrize("header", ["", "LabelName,DisplayName\n"])
def test_open_images_are_named_and_their_groups_marked(tmp_path, header):
    scenes, ids = draw_scenes(0), {"cat": "/m/01", "traffic light": "/m/02", "no": "/g/03"}
    lines = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"]
    for stem, objects in scenes.items():
        for row, (name, box) in enumerate(objects):
            x1, y1, x2, y2 = np.divide(box, SIZE * 2)
            lines.append(f"{stem},xclick,{ids[name]},1,{x1},{x2},{y1},{y2},{1 if row == 0 else -1}")
    (tmp_path / "test-annotations-bbox.csv").write_text("\n".join(lines))
    descriptions = "".join(f"{label},{name.title()}\n" for name, label in ids.items())
    (tmp_path / "oidv7-class-descriptions-boxable.csv").write_text(header + descriptions)
    assert {image.crowd for image in assert_read_as(tmp_path, scenes)} == {(0,)}


def test_any_boxes_come_back_from_coco_whatever_the_order_of_its_keys(tmp_path):
    scenes, names = draw_scenes(1), ["cat", "traffic light", "no"]
    document = {
        "annotations": [
            {"image_id": number, "category_id": names.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for number, objects in enumerate(scenes.values())
            for name, (x1, y1, x2, y2) in objects
        ],
        "info": {"year": 1},
        "images": [{"id": number, "file_name": f"{stem}.jpg"} for number, stem in enumerate(scenes)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
    }
    (tmp_path / "a.json").write_text(json.dumps(document, indent=2), "utf-16")
    assert_read_as(tmp_path / "a.json", scenes)


def test_any_scene_graphs_are_joined_across_files(tmp_path):
    expected, objects, relationships = {}, [], []
    for number, scene in enumerate(draw_scenes(2).values(), start=1):
        things = tuple(SceneObject(row, name, (f"size {box[2]}",)) for row, (name, box) in enumerate(scene))
        pairs = [(row, (row + 1) % len(things)) for row in range(len(things))]
        expected[str(number)] = SceneGraph("annotated", things, tuple(Relation(s, "on", o, 1.0) for s, o in pairs))
        records = [{"object_id": row + 50, "names": [name], "attributes": words * 2} for row, name, words in things]
        edges = [{"subject_id": s + 50, "predicate": "ON", "object_id": o + 50} for s, o in [*pairs, (0, 99)]]
        objects.append({"image_id": number, "objects": records})
        relationships.insert(0, {"image_id": number, "relationships": edges})
    paths = [tmp_path / "objects.json", tmp_path / "relationships.json"]
    for path, entries in zip(paths, (objects, relationships), strict=True):
        path.write_text(json.dumps(entries, indent=1), "utf-8-sig")
    assert dict(read_scene_graphs(paths)) == expected


def test_a_giant_scene_graph_is_refused_on_reading(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"7": {"objects": {n: {"name": "a"} for n in range(10_001)}}}))
    with pytest.raises(RegionfeatError, match="image 7 is over the limit"):
        read_scene_graphs([tmp_path / "a.json"])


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


@pytest.mark.parametrize(("column", "meaning"), [("detection_id", "centre"), ("original_width", "percentages")])
def test_a_point_that_may_not_be_a_corner_in_pixels_is_refused(tmp_path, column, meaning):
    (tmp_path / "boxes.csv").write_text(f"image,x,y,width,height,{column}\na.jpg,20,20,30,40,320")
    with pytest.raises(RegionfeatError, match=meaning):
        read_annotated_images(tmp_path / "boxes.csv")
