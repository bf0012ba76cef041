"""train-detector: its losses and scores against plain forms, and whole runs on a few drawn pictures."""

import functools
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageDraw
from safetensors import safe_open
from safetensors.torch import load, load_file, save_file

pytest.importorskip("detectron2")

from detectron2.structures import Boxes, Instances

import regionfeat
from regionfeat.data.annotations.boxes.annotated import AnnotatedImage
from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.manifests.run_files import read_metrics
from regionfeat.data.regions import Labels
from regionfeat.extract.detectors import faster_rcnn as vg
from regionfeat.extract.weights.finding import find_weights
from regionfeat.train.detector import examples, vocabulary
from regionfeat.train.detector.exclusion import without_listed
from regionfeat.train.detector.network import attribute_loss, load_sample
from regionfeat.train.detector.precision_recall import average_precisions, match_detections
from regionfeat.train.detector.presets import choose_settings
from regionfeat.train.detector.standardising import standardised_layer
from regionfeat.train.detector.start import find_start
from tests.builders import files_in
from tests.train.runs import stopped_at, watched_steps

WIDTH, HEIGHT = 64, 48
# Each picture's shapes: name, colour, and x, y, w, h.
SCENES = {
    1: [("block", "red", (2, 4, 26, 24)), ("ball", "blue", (34, 18, 28, 28))],
    2: [("ball", "green", (4, 16, 28, 28)), ("block", "blue", (38, 2, 24, 30))],
}
TINY = {"size": HEIGHT, "regions": 16, "holdout": 0, "precision": "fp32", "scored_proposals": 4}


def annotated(reference, names=("cat",), attributes=None, naming="visual-genome", **fields):
    boxes = np.array([[0, 0, 9, 9]] * len(names), np.float32)
    return AnnotatedImage(reference, naming, None, boxes, names, attributes or ((),) * len(names), **fields)


def options(**settings):
    return [str(word) for name, value in (TINY | settings).items() for word in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genome")
    (folder / "images").mkdir()
    entries = []
    for number, shapes in SCENES.items():
        picture, objects = Image.new("RGB", (WIDTH, HEIGHT), "grey"), []
        for row, (name, colour, (x, y, w, h)) in enumerate(shapes):
            draw = ImageDraw.Draw(picture)
            (draw.rectangle if name == "block" else draw.ellipse)((x, y, x + w, y + h), colour)
            objects.append(
                {"object_id": 10 * number + row, "names": [f"{colour} {name}"], "x": x, "y": y, "w": w, "h": h}
            )
        picture.save(folder / "images" / f"{number}.png")
        entries.append({"image_id": number, "objects": objects})
    (folder / "objects.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture(scope="module")
def resnet():
    """Random, with batch norms set on noise so that activations keep their scale."""
    torch.manual_seed(0)
    network = torchvision.models.resnet50()
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.weight, 0.2 if name.endswith("bn3") else 1.0)
    with torch.no_grad():
        network(torch.nn.functional.interpolate(torch.randn(8, 3, 4, 4), (64, 64)))
    return network.eval()


@pytest.fixture(scope="module")
def imagenet(resnet, tmp_path_factory):
    path = tmp_path_factory.mktemp("imagenet") / "resnet.safetensors"
    save_file(resnet.state_dict(), path)
    return path


@pytest.fixture(scope="module")
def overfitted(genome, imagenet, tmp_path_factory):
    out = tmp_path_factory.mktemp("overfitted")
    settings = TINY | {"steps": 40, "precision": "auto"}
    return out, regionfeat.train_detector(
        genome / "images", genome, out, preset="small", imagenet=imagenet, settings=settings, device="cpu"
    )


def test_a_few_pictures_are_overfitted(overfitted):
    _, report = overfitted
    assert report["scored_on"] == "training images"
    assert (report["object_accuracy"], report["object_accuracy_commonest"]) == (100, 50)
    assert (report["attribute_accuracy"], report["attribute_accuracy_commonest"]) == (100, 50)
    assert report["recall_36"] == 100
    assert report["map50"] > 70  # from four proposals, so the RPN has learned too


def test_both_engines_find_what_was_learned(overfitted, genome):
    extractors = (
        regionfeat.Extractor(overfitted[0], regions=300, engine=engine, precision="fp32", device="cpu")
        for engine in ("tuned", "detectron2")
    )
    found = [extractor(genome / "images/1.png") for extractor in extractors]
    for name, colour, (x, y, w, h) in SCENES[1]:
        features = []
        for regions in found:
            overlaps = torchvision.ops.box_iou(torch.tensor(regions.boxes), torch.tensor([[x, y, x + w, y + h]]))
            row = int(overlaps.argmax())
            assert overlaps[row] > 0.5
            assert (regions.objects[row], regions.attributes[row]) == (name, colour)
            features.append(regions.features[row])
        np.testing.assert_allclose(*features, atol=0.01, rtol=0.01)


def test_a_finished_folder_is_kept_and_a_change_is_named(overfitted, genome, imagenet, cli, tmp_path):
    out, report = overfitted
    written = (out / "model.safetensors").stat().st_mtime_ns
    command = ["train-detector", genome / "images", genome, "--out", out, "--preset", "small", "--device", "cpu"]
    same = [*command, "--imagenet", imagenet, *options(steps=40, precision="auto")]
    assert json.loads(cli(*same, "--json").stdout) == report
    assert "regions is 8, not 16" in cli(*same, "--regions", 8).stderr
    (tmp_path / "out.txt").write_text("2.png")
    assert "images or annotations is " in cli(*same, "--exclude", tmp_path / "out.txt").stderr
    assert "choose another --out" in cli(*command, "--init", out, "--overwrite").stderr
    assert (out / "model.safetensors").stat().st_mtime_ns == written


def test_the_checkpoint_carries_its_architecture_and_attributes_survive_data_without_them(overfitted, genome, tmp_path):
    source = overfitted[0]
    (tmp_path / "boxes.csv").write_text("image,x1,y1,x2,y2,label\n1.png,5,5,40,40,ball\n1.png,9,9,30,30,moon")
    settings = {"steps": 1, "size": 64, "regions": 2, "holdout": 0, "freeze": "resnet", "scored_proposals": 1}
    arguments = genome / "images", tmp_path / "boxes.csv", tmp_path / "out"
    report = regionfeat.train_detector(*arguments, init=source, labels=source, settings=settings, device="cpu")
    assert report["boxes_left_out"] == regionfeat.describe(tmp_path / "out")["steps_done"] == 1
    before, after = (load_file(folder / "model.safetensors") for folder in (source, tmp_path / "out"))
    assert torch.equal(*(state[f"{vg.PREDICTOR}.attr_score.weight"] for state in (before, after)))
    (tmp_path / "out/manifest.json").unlink()
    assert find_weights(str(tmp_path / "out")).architecture == (50, False, 64)


def test_fine_tuning_on_coco_keeps_known_classes_and_trains_the_trunk(overfitted, genome, cli, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/1.png").write_bytes((genome / "images/1.png").read_bytes())
    (tmp_path / "images/2.png").write_bytes(b"not a picture")
    instances = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": WIDTH, "height": HEIGHT} for n in SCENES],
        "categories": [{"id": 7, "name": "block"}, {"id": 9, "name": "red panda"}],
        "annotations": [
            {"image_id": n, "category_id": 7 if name == "block" else 9, "bbox": box}
            for n, shapes in SCENES.items()
            for name, _, box in shapes
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    source, out = overfitted[0], tmp_path / "out"
    arguments = [tmp_path / "images", tmp_path / "instances.json", "--out", out, "--init", source, "--device", "cpu"]
    result = cli("train-detector", *arguments, *options(steps=1, regions=2, learning_rate=1e-4), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, [failure["id"] for failure in report["failed"]]) == (3, ["2.png"])
    assert report["attribute_accuracy"] is None

    assert (source / "objects_vocab.txt").read_text() == "ball\nblock\n"
    assert (out / "objects_vocab.txt").read_text() == "block\nred panda\n"
    before, after = (load_file(folder / "model.safetensors") for folder in (source, out))
    scores = f"{vg.PREDICTOR}.cls_score.weight"
    torch.testing.assert_close(after[scores][[0, 2]], before[scores][[1, 2]], atol=2e-3, rtol=0)
    changed = {name.split(".")[1] for name in after if not torch.equal(after[name], before[name])}
    assert changed == {"res3", "res4", "res5", "rpn_head", "box_predictor"}
    regions = regionfeat.Extractor(out, regions=2, precision="fp32", device="cpu")(genome / "images/1.png")
    assert set(regions.objects) <= {"block", "red panda"}
    assert regions.attribute_ids is None


def test_a_killed_job_resumed_on_two_workers_ends_as_an_unbroken_one(genome, imagenet, cli, tmp_path):
    def command(out):
        settings = options(steps=3, batch_size=2, regions=4, optimizer="sgd", size=32)
        paths = [genome / "images", genome, "--out", tmp_path / out, "--imagenet", imagenet]
        return ["train-detector", *map(str, paths), "--preset", "small", "--device", "cpu", *settings]

    saving_always = (
        "from regionfeat.train.engine import loop; loop.CHECKPOINT_SECONDS = 0;from regionfeat.cli import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", saving_always, *command("broken")]) as job:
        while not (tmp_path / "broken/last.safetensors").exists():
            assert job.poll() is None
            time.sleep(0.01)
        os.kill(job.pid, signal.SIGKILL)
    assert not (tmp_path / "broken/model.safetensors").exists()
    assert cli(*command("broken"), "--workers", 2).exit_code == 0
    assert cli(*command("whole")).exit_code == 0

    steps = [json.loads(line)["step"] for line in (tmp_path / "broken/metrics.jsonl").read_text().splitlines()]
    assert (steps[0], steps[-1]) == (1, 3)  # It did not start again.
    broken, whole = (load_file(tmp_path / name / "model.safetensors") for name in ("broken", "whole"))
    torch.testing.assert_close(broken, whole, atol=1e-6, rtol=0)


@pytest.fixture(scope="module")
def train_briefly(genome, imagenet):
    def train(out, overwrite=False, **changes):
        settings = TINY | {"steps": 3, "regions": 2, "size": 32, "scored_proposals": 1} | changes
        choices = {"preset": "small", "imagenet": imagenet, "settings": settings, "device": "cpu"}
        return regionfeat.train_detector(genome / "images", genome, out, overwrite=overwrite, **choices)

    return train


@pytest.fixture(scope="module")
def unbroken(train_briefly, tmp_path_factory):
    """The folder and the report of `train_briefly`, by optimiser."""

    @functools.cache
    def trained(optimizer):
        out = tmp_path_factory.mktemp(optimizer)
        return out, train_briefly(out, optimizer=optimizer)

    return trained


def assert_same_network(first, second):
    torch.testing.assert_close(*(load_file(out / "model.safetensors") for out in (first, second)), atol=0, rtol=0)


def test_a_stopped_overwrite_keeps_the_old_weights_until_it_has_resumed(train_briefly, unbroken, genome, tmp_path):
    (old, _), (new, report) = unbroken("sgd"), unbroken("adam")
    out = shutil.copytree(old, tmp_path / "out")
    with stopped_at(2):
        train_briefly(out, overwrite=True, optimizer="adam")
    assert {name: content for name, content in files_in(out).items() if name.parts[0] != "next"} == files_in(old)
    assert regionfeat.describe(out)["finished"]
    assert len(regionfeat.Extractor(out, grid=1, device="cpu")(genome / "images/1.png")) == 1
    assert regionfeat.describe(out / "next")["steps_done"] == 2

    with watched_steps() as taken:
        assert train_briefly(out, optimizer="adam") == report
    assert taken == [2]
    assert_same_network(out, new)
    assert find_weights(str(out)).sha256() != find_weights(str(old)).sha256()
    assert regionfeat.describe(out)["recipe"]["optimizer"] == "adam"
    assert sorted(os.listdir(out)) == sorted(os.listdir(new))


def rewrite_as_version_1(out):
    """The manifest, the metrics and any finished weights: with no checksums, and nothing that says it is done."""
    fields = json.loads((out / "manifest.json").read_text())
    kept = {name: fields[name] for name in ("format", "recipe", "sources", "failed")}
    (out / "manifest.json").write_text(json.dumps(kept | {"version": 1}))
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    lines = [{name: value for name, value in line.items() if name.startswith(("step", "loss"))} for line in lines]
    (out / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    if (weights := out / "model.safetensors").exists():
        with safe_open(weights, "pt") as file:
            [(key, text)] = file.metadata().items()
        architecture = {name: value for name, value in json.loads(text).items() if name != "checksum"}
        save_file(load(weights.read_bytes()), weights, {key: json.dumps(architecture)})


def test_a_finished_folder_of_version_1_opens_and_is_kept(train_briefly, unbroken, tmp_path):
    source, report = unbroken("adam")
    rewrite_as_version_1(out := shutil.copytree(source, tmp_path / "out"))
    before = files_in(out)
    assert (regionfeat.describe(out)["finished"], regionfeat.describe(out)["steps_done"]) == (True, 3)
    assert find_weights(str(out)).architecture == (50, False, 32)
    assert train_briefly(out, optimizer="adam") == report
    assert files_in(out) == before


@pytest.mark.parametrize(("optimizer", "steps"), [("sgd", 2), ("adam", 2), ("adam", 3)])
def test_a_stopped_folder_of_version_1_resumes(train_briefly, unbroken, tmp_path, monkeypatch, optimizer, steps):
    """With 3 steps of 3, it was stopped while it was being scored."""

    def save_as_version_1(path, weights, optimizer, position):
        if position.step == steps:
            tensors = {name: weight.detach() for name, weight in weights.items()}
            for number, name in enumerate(weights):
                moments = optimizer.state[number]
                tensors |= {f"{name}/{key}": moment for key, moment in moments.items()}
            notes = {"step": str(steps), "moments": json.dumps(list(moments))}
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, notes)
            raise KeyboardInterrupt

    out = tmp_path / "out"
    with monkeypatch.context() as patch, stopped_at(None):
        patch.setattr("regionfeat.train.engine.loop.save_training_state", save_as_version_1)
        train_briefly(out, optimizer=optimizer)
    rewrite_as_version_1(out)
    assert (regionfeat.describe(out)["finished"], regionfeat.describe(out)["steps_done"]) == (False, steps)

    source, report = unbroken(optimizer)
    with watched_steps() as taken:
        assert train_briefly(out, optimizer=optimizer) == report
    assert taken == list(range(steps, 3))
    assert_same_network(out, source)
    assert [line.step for line in read_metrics(out) if line.loss_cls is not None] == [1, 2, 3]
    assert regionfeat.describe(out)["finished"]


def test_imagenet_weights_compute_what_they_did(resnet, imagenet):
    settings = choose_settings("small", {})
    model = find_start(settings, None, str(imagenet)).build(Labels(("cat",)), settings)
    rgb = torch.randint(256, (64, 64, 3), dtype=torch.uint8)
    standardise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        theirs = resnet.bn1(resnet.conv1(standardise(rgb.permute(2, 0, 1)[None] / 255)))
        ours = model.backbone.stem.conv1(vg.network_input(rgb, 64))
        torch.testing.assert_close(
            ours[..., 2:-2, 2:-2], theirs[..., 2:-2, 2:-2], atol=1e-3, rtol=0
        )  # Padding differs.
        stages = model.backbone.res4(model.backbone.res3(model.backbone.res2(theirs)))
        torch.testing.assert_close(stages, resnet.layer3(resnet.layer2(resnet.layer1(theirs))), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("layer", "shape"), [(torch.nn.Linear(3, 2), (5, 3)), (torch.nn.Conv2d(3, 2, 3, padding=1), (1, 3, 4, 4))]
)
def test_standardising_leaves_no_trace(layer, shape):
    inputs = torch.rand(shape)
    before = layer(inputs)
    with standardised_layer(layer, torch.tensor([1.0, 2, 3]), torch.tensor([0.5, 1, 4])):
        torch.testing.assert_close(layer(inputs), before)
        layer.weight.detach().add_(0.1)
        learned = layer(inputs)
    torch.testing.assert_close(layer(inputs), learned)


def test_the_attribute_loss_is_its_definition():
    logits, labels = torch.randn(3, 5), [[2], [0, 3, 1], []]
    per_region = []
    for row, given in zip(logits.tolist(), labels, strict=True):
        total = sum(map(math.exp, row))
        per_region.append(np.mean([-math.log(math.exp(row[label]) / total) for label in given or [4]]))
    padded = torch.tensor([given + [-1] * (16 - len(given)) for given in labels])
    assert float(attribute_loss(logits, padded)) == pytest.approx(np.mean(per_region), rel=1e-5)
    assert attribute_loss(logits[:0], padded[:0]) == 0


def test_average_precision_is_pycocotools():
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    random, records, results, judged = np.random.default_rng(0), [], [], []
    counts = torch.zeros(3, dtype=torch.long)
    for image in range(20):
        # Far apart, since COCO and VOC differ only where one detection overlaps two true boxes.
        boxes = torch.tensor([[100.0 * n, 0, 100 * n + 40, 40] for n in range(5)])
        classes, crowd = torch.from_numpy(random.integers(3, size=5)), torch.arange(5) == 4
        near = torch.from_numpy(random.integers(5, size=15))
        found = boxes[near] + torch.from_numpy(random.uniform(-12, 12, (15, 4))).float()
        named = torch.where(torch.from_numpy(random.random(15) < 0.7), classes[near], 0)
        scores = torch.from_numpy(random.random(15))
        truth = Instances((40, 500), gt_boxes=Boxes(boxes), gt_classes=classes)
        detections = Instances((40, 500), pred_boxes=Boxes(found), pred_classes=named, scores=scores)
        judged.append(match_detections(detections, truth[~crowd], truth[crowd]))
        counts += classes[~crowd].bincount(minlength=3)
        for into, key, columns in (
            (records, "iscrowd", (boxes, classes, crowd)),
            (results, "score", (found, named, scores)),
        ):
            for (x1, y1, x2, y2), label, value in zip(*(column.tolist() for column in columns), strict=True):
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, "id": len(into) + 1}
                into.append({"image_id": image, "category_id": label, key: value, **box})
    reference = coco.COCO()
    reference.dataset = {
        "info": {},
        "annotations": records,
        "images": [{"id": n} for n in range(20)],
        "categories": [{"id": n} for n in range(3)],
    }
    reference.createIndex()
    scorer = cocoeval.COCOeval(reference, reference.loadRes(results), "bbox")
    scorer.params.iouThrs, scorer.params.recThrs = np.array([0.5]), np.linspace(0, 1, 5001)  # towards the whole area
    scorer.evaluate()
    scorer.accumulate()
    expected = scorer.eval["precision"][0, :, :, 0, -1].mean(axis=0)
    np.testing.assert_allclose(average_precisions(judged, counts), expected, atol=1e-3)


def test_boxes_follow_their_picture_through_resizing_and_flipping(genome):
    boxes = np.array([[4, 8, 56, 56], [200, 0, 220, 10]], np.float32)  # drawn on a copy of twice the size
    labels = np.zeros(2, np.int32), np.zeros((2, 16), np.int32), np.zeros(2, bool)
    example = examples.Example("1", str(genome / "images/1.png"), (2 * WIDTH, 2 * HEIGHT), boxes, *labels)
    for flip in (False, True):
        pixels, truth, _ = load_sample(example, 3 * HEIGHT, flip)
        red = (pixels[0, 2] > 70).nonzero().flip(1).float()
        torch.testing.assert_close(truth.gt_boxes.tensor, torch.cat([red.amin(0), red.amax(0)])[None], atol=4, rtol=0)


def test_boxes_in_shares_are_trained_on_in_pixels(genome, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for number, text in ((1, "1 0.5 0.5 0.25 0.5"), (2, "1 0.5 0.5 0.25 -0.5")):
        shutil.copy(genome / f"images/{number}.png", tmp_path / "images")
        (tmp_path / f"labels/{number}.txt").write_text(text)
    (tmp_path / "data.yaml").write_text("names: [block, ball]")
    sound, broken = examples.find_photos(tmp_path / "images", read_annotated_images(tmp_path / "labels"))
    assert list(examples.unusable([sound, broken], HEIGHT)) == ["images/2.png"]
    words = vocabulary.commonest_words([sound.annotations], 9, 9)
    _, truth, _ = load_sample(*examples.encode([sound], words), HEIGHT)
    assert (words.labels.objects, truth.gt_boxes.tensor.tolist()) == (("ball",), [[24, 12, 40, 36]])


def test_words_are_cleaned_as_in_the_original():
    names = ("large red car", "hot dog", "red hot dog", "orange")
    attributes = (("parked and shiny", "red"), ("black and white",), (), ())
    assert vocabulary.cleaned(annotated("1", names, attributes)) == [
        ("car", ["large", "red", "parked", "shiny"]),
        ("hot dog", ["black and white"]),
        ("red hot dog", []),
        ("orange", []),
    ]


def test_given_vocabularies_join_synonyms_and_drop_other_words(tmp_path):
    (tmp_path / "objects_vocab.txt").write_text("__background__\ncat\nbike,bicycle\n")
    (tmp_path / "attributes_vocab.txt").write_text("old\ngray,grey\n")
    image = annotated("1", ("grey bicycle", "dog", "cat"), (("gray", "fast"), ("old",), ()))
    (example,) = examples.encode([examples.Photo("1.jpg", image)], vocabulary.read_vocabulary(tmp_path))
    assert example.classes.tolist() == [1, 0]
    assert example.attributes[:, :2].tolist() == [[1, -1], [-1, -1]]


def test_held_out_photos_are_apart_from_the_rest_in_any_order():
    photos = [examples.Photo(str(n), annotated(str(n))) for n in range(40)]
    training, held = ([photo.path for photo in part] for part in examples.split(photos, 0.25, 0))
    assert (len(held), sorted(training + held, key=int)) == (10, [photo.path for photo in photos])
    assert [photo.path for photo in examples.split(photos[::-1], 0.25, 0)[1]] == held
    assert [photo.path for photo in examples.split(photos, 0.25, 1)[1]] != held


@pytest.mark.parametrize(
    ("name", "text", "left"),
    [
        ("list.txt", "val2014/COCO_val2014_000000000002.jpg 2\n", ["2", "3"]),
        ("list.txt", "000000000002.jpg", ["2", "3"]),
        ("list.txt", "VG_100K/2.jpg xml/2.xml", ["1", "3"]),
        ("list.txt", "2", ["3"]),
        ("val.json", '{"images": [{"id": 2, "file_name": "000000000002.jpg"}]}', ["2", "3"]),
        (
            "karpathy.json",
            '{"images": [{"filename": "COCO_val2014_000000000002.jpg", "split": "restval"},'
            ' {"filename": "COCO_val2014_000000000009.jpg", "split": "test"}]}',
            ["1", "2"],
        ),
    ],
)
def test_photos_are_left_out_under_either_name(tmp_path, name, text, left):
    images = [annotated("1", coco_id=2), annotated("2"), annotated("3", coco_id=9)]
    (tmp_path / name).write_text(text)
    assert [image.reference for image in without_listed(images, tmp_path / name)] == left


@pytest.mark.parametrize("line", ["COCO_val2014_000000000002.jpg", "391895"])
def test_coco_photos_that_cannot_be_matched_are_refused(tmp_path, line):
    (tmp_path / "list.txt").write_text(line)
    with pytest.raises(RegionfeatError, match=r"image_data\.json, which has coco_id"):
        without_listed([annotated("1"), annotated("2")], tmp_path / "list.txt")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--steps", 0], 2, "steps must be a whole number, at least 1"),
        (["--batch-size", 3, "--workers", 2], 2, "cannot share a batch of 3"),
        (["--depth", 101], 1, "is not an ImageNet ResNet-101"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(genome, imagenet, cli, tmp_path, arguments, status, message):
    paths = [genome / "images", genome, "--out", tmp_path / "out", "--imagenet", imagenet]
    result = cli("train-detector", *paths, "--preset", "small", "--device", "cpu", "--precision", "fp32", *arguments)
    assert result.exit_code == status
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_without_detectron2_it_says_how_to_install_it(tmp_path):
    program = "import sys; sys.modules['detectron2'] = None; from regionfeat.cli import main; main()"
    command = [sys.executable, "-c", program, "train-detector", "images", "boxes.json", "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "make env DETECTRON2=1" in result.stderr
