import base64
import dataclasses
import io
import itertools
import json
import re
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import regionfeat
from regionfeat.data.manifests.folders import STORE
from regionfeat.data.regions import Regions, Relation, SceneGraph, SceneObject
from regionfeat.data.store.index import Entry, fold_journal
from regionfeat.data.store.writer import StoreWriter
from regionfeat.extract.images.sources import describe_file
from regionfeat.graphs.hypergraph import flatten_scene_graph
from regionfeat.graphs.scene import geometric_scene_graph
from regionfeat.pages.cards import answer_card, image_card, question_card
from regionfeat.pages.drawing.scene_graph import WIDTH, draw_scene
from regionfeat.pages.drawing.shapes import Rectangle
from regionfeat.pages.names import region_names
from regionfeat.pages.photos import Photo
from regionfeat.pages.rendering import Page, render
from regionfeat.pages.scene import Scene
from regionfeat.train.answering.answer import Attention, Candidate, Explanation
from tests.builders import coco_name, colour_questions, make_regions, make_store, write_cocoqa
from tests.processes import modules_loaded_by

ATTACK = '"><script>alert(1)</script><img src=x>'
BLANK = Photo(640, 480, None)
TINY = {"epochs": 2, "width": 16}


def three_things(image_id, name="cat"):
    """A red cat left of a dog, and a cup in no relation. Row 0 is outside the graph."""
    boxes = np.array([[0, 0, 640, 480], [40, 100, 200, 300], [300, 100, 600, 400], [40, 380, 140, 460]], np.float32)
    things = (SceneObject(1, name, ("red",)), SceneObject(2, "dog", ()), SceneObject(3, "cup", ()))
    graph = SceneGraph("geometric", things, (Relation(1, "left of", 2, 0.9),))
    regions = dataclasses.replace(make_regions(image_id, count=4), boxes=boxes, scene_graph=graph)
    scores = np.array([0.1, 0.9, 0.8, 0.7], np.float32)
    return dataclasses.replace(regions, scores=scores, object_scores=scores, attribute_scores=np.zeros(4, np.float32))


def save_photo(path, colour, size=(640, 480), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)
    return path


def store_of_photos(path, photos):
    """`photos` maps each id to its file."""
    make_store(path, [three_things(image_id) for image_id in photos])
    with StoreWriter(path) as writer:
        for image_id, photo in photos.items():
            writer.add(Entry(*describe_file(image_id, str(photo))[:4]), three_things(image_id))
    fold_journal(path)
    return path


def html_of(subject, folder, **options):
    regionfeat.write_page(subject, folder / "page.html", overwrite=True, **options)
    html = (folder / "page.html").read_text()
    assert str(folder.parent) not in html
    return html


def photos_in(html):
    found = re.findall(r'data:image/jpeg;base64,([^"]+)', html)
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in found]


def colours_in(html):
    return [("red", "green", "blue")[np.argmax(photo.getpixel((0, 0)))] for photo in photos_in(html)]


def ids_in(html):
    return re.findall(r'<h3 class="id">(\S+)', html)


def crowd(image_id, width=640, height=480):
    """Rows in no order, whose boxes come in threes that nearly coincide."""
    regions, random = make_regions(image_id, count=30), np.random.default_rng(0)
    boxes = (regions.boxes[:10].repeat(3, axis=0) + random.random((30, 4)) * 4) * ([width / 640, height / 480] * 2)
    scores = random.permutation(regions.scores)
    regions = dataclasses.replace(
        regions, width=width, height=height, boxes=boxes.astype(np.float32), scores=scores, object_scores=scores
    )
    return dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0.2))


def keys(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(one => one.dataset.is)")


def places(page, selector):
    """On the screen, of those that show."""
    found = page.eval_on_selector_all(selector, "all => all.map(one => one.getBoundingClientRect().toJSON())")
    return [Rectangle(box["x"], box["y"], box["width"], box["height"]) for box in found if box["width"]]


def any_overlap(rectangles):
    return any(one.overlaps(other) for one, other in itertools.combinations(rectangles, 2))


def lit(page, selector):
    return sorted(text.strip() for text in page.locator(f"{selector}.lit > text").all_text_contents())


@pytest.fixture(scope="module")
def trained(tmp_path_factory, spacy_model):
    """A folder with a `store`, `train` and `test` datasets, and a `han` run that held images out."""
    folder = tmp_path_factory.mktemp("trained")
    records = [make_regions(coco_name(number), number) for number in range(80)]
    make_store(folder / "store", records)
    for split, images in (("train", records[:60]), ("test", records[60:])):
        questions = write_cocoqa(folder / "cocoqa" / split, colour_questions(images))
        regionfeat.prepare_dataset(folder / "store", questions, folder / split, parser=spacy_model)
    regionfeat.train_head(folder / "train", "han", folder / "han", settings={**TINY, "holdout": 0.3})
    return folder


def test_boxes_and_the_scene_graph_light_each_other(tmp_path, visit):
    store = store_of_photos(tmp_path / "store", {"a.jpg": save_photo(tmp_path / "a.jpg", "red")})
    html_of(store, tmp_path)
    page = visit(tmp_path / "page.html")
    photo, box = (page.locator(selector).bounding_box() for selector in (".photo", ".box[data-is=r2]"))
    drawn = [box["x"] - photo["x"], box["y"] - photo["y"], box["width"], box["height"]]
    assert np.multiply(drawn, 640 / photo["width"]) == pytest.approx([300, 100, 300, 300], abs=12)  # with its stroke

    page.hover(".box[data-is=r1]")
    assert lit(page, ".node") == ["red cat"]
    page.hover(".predicate")
    assert lit(page, ".label") == ["dog", "red cat"]
    page.click("li.node")
    page.hover("h1")
    assert lit(page, ".label") == ["cup"]
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0

    assert not page.is_visible(".box[data-is=r0]")
    page.check("#all-regions")
    assert page.is_visible(".box[data-is=r0]")


@pytest.mark.parametrize("size", [(640, 480), (640, 40), (60, 640)])
def test_every_label_of_a_crowd_gives_its_own_box_and_none_covers_another(tmp_path, visit, size):
    html_of(make_store(tmp_path / "store", [crowd("a", *size)]), tmp_path)
    page = visit(tmp_path / "page.html")
    standing = keys(page, ".label:not(.minor)")
    assert len(standing) == 12
    for key, place in zip(standing, places(page, ".label"), strict=True):
        page.mouse.move(*place.centre, steps=2)  # across other boxes
        page.mouse.click(*place.centre)
        assert keys(page, ".box.lit") == [key]
    for key in keys(page, ".label.minor"):  # which shows only while its box is lit
        page.dispatch_event(f"tr[data-is={key}]", "click")
        (place,) = places(page, ".label.lit")
        page.mouse.click(*place.centre)
        assert keys(page, ".box.lit") == [key]

    relations = page.locator(".predicate").all()
    assert len(relations) == 20
    for relation in relations:
        relation.dispatch_event("click")
        assert len(places(page, ".label.lit")) == 2
        assert not any_overlap(places(page, ".label"))


def test_the_labels_of_a_long_hyperedge_keep_apart():
    regions = crowd("a")
    graph = flatten_scene_graph(regions.scene_graph)
    walk = list(range(len(regions.scene_graph.objects)))
    card = image_card(regions, BLANK, {"nodes": graph.nodes, "edges": graph.edges, "hyperedges": [walk]})
    assert not any_overlap([card.picture.boxes[row].label_place for row in card.scene.rows])


def test_a_hold_lasts_until_it_is_released_and_keys_reach_relations(tmp_path, visit):
    html_of(make_store(tmp_path / "store", [three_things("a"), three_things("b")]), tmp_path)
    page = visit(tmp_path / "page.html")
    first, second = page.locator("article").all()
    first.locator("li.node").dblclick()
    first.locator(".box[data-is=r1]").hover()
    first.locator("summary").click()
    second.locator(".predicate").click()
    assert (lit(first, ".label"), lit(second, ".label")) == (["cup"], ["dog", "red cat"])
    page.keyboard.press("Escape")
    assert page.locator(".lit").count() == 0

    first.locator(".back").focus()
    page.keyboard.press("Tab")
    assert lit(first, ".label") == ["dog", "red cat"]
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert lit(first, ".label") == ["red cat"]
    page.hover("h1")
    assert lit(first, ".label") == ["dog", "red cat"]
    first.locator(".predicate").click()
    assert page.locator(".lit").count() == 0


def test_links_reach_each_image_and_its_photo_stays_in_a_narrow_window(tmp_path, visit):
    html_of(make_store(tmp_path / "store", [crowd(name) for name in "abc"]), tmp_path)
    page = visit(tmp_path / "page.html")
    page.click("nav a:text('b')")
    card = page.locator("article").nth(1)
    assert card.bounding_box()["y"] == pytest.approx(0, abs=1)
    page.evaluate("scrollBy(0, 550)")
    photo = card.locator(".blank").bounding_box()
    assert 0 <= photo["y"] < 10
    highest = min(card.locator(".scene .node").all(), key=lambda node: node.bounding_box()["y"])
    highest.focus()
    photo = card.locator(".blank").bounding_box()
    assert highest.bounding_box()["y"] >= photo["y"] + photo["height"]


def test_the_most_confident_boxes_are_drawn_whatever_their_rows():
    regions = crowd("a")
    best = np.argsort(-regions.scores).tolist()
    merged = regions.scene_graph._replace(
        objects=tuple(thing for thing in regions.scene_graph.objects if thing.row != best[1]), relations=()
    )
    for graph in (regions.scene_graph, merged, None):
        boxes = image_card(dataclasses.replace(regions, scene_graph=graph), BLANK).picture.boxes
        assert {box.row for box in boxes if box.prominent} == set(best[:20])
        assert "?" not in boxes[best[1]].name.noun


def test_repeats_are_numbered_and_unsure_names_and_attributes_are_marked():
    scores = np.array([0.6, 0.9, 0.03, 0.7, 0.3], np.float32)
    regions = dataclasses.replace(
        make_regions("a", count=5),
        scores=scores,
        object_scores=scores,
        object_ids=np.array([0, 0, 1, 3, 3]),
        attribute_ids=np.zeros(5, np.int32),
        attribute_scores=np.array([0.15, 0.5, 0.15, 0.05, 0.05]),
    )
    regions = dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0.5))
    assert [name.phrase for name in region_names(regions)] == ["red? cat #2", "red cat #1", "dog?", "cup", "cup? #2"]
    assert Scene(regions).names[:3] == ["cat #2", "cat #1", "cup"]


def test_attention_is_told_from_confidence(tmp_path, visit):
    regions = dataclasses.replace(three_things("a"), object_ids=np.full(4, 2), object_scores=np.full(4, 0.03))
    explanation = Explanation([Candidate("yes", 1.0)], Attention([0.7, 0.1, 0.1, 0.1], [], [], []), [True])
    card = answer_card({"text": "Why?", "words": ["why"], "hyperedges": []}, {}, regions, BLANK, explanation, None)
    render(Page("answer", "a", {}, {"card": card}), tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.text_content(".label:visible") == "traffic light? \N{MIDDLE DOT} attention 70%"
    row = page.inner_text("h4:text('Attention on regions') + ol li")
    assert " ".join(row.split()) == "traffic light? confidence 0.03 70.0%"


def test_a_long_question_s_tree_is_whole_and_legible(tmp_path, visit):
    words = ["extraordinarily"] * 30
    question = {"text": "", "answers": [], "answer_type": "", "words": words, "hyperedges": []}
    question |= {"heads": [max(word - 1 - word % 5, 0) for word in range(30)], "dependencies": ["nsubjpass"] * 30}
    entries = [(image_card(three_things("a"), BLANK), [question_card(question)], 1)]
    render(Page("dataset", "a", {}, {"choice": "", "entries": entries, "task": "vqa"}), tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    texts, (room,) = places(page, ".tree text"), places(page, ".question")
    assert len(texts) == 59
    assert not any_overlap(texts)
    assert all(room.x <= part.x <= room.x + room.width - part.width for part in places(page, ".tree *"))
    assert min(text.height for text in texts) >= 11


def test_a_label_shows_its_best_matches_and_their_count(tmp_path, visit, cli):
    def with_dog(image_id, score):
        scores = np.array([0.9, 0.9, score, 0.9], np.float32)
        things = {"object_ids": np.array([2, 0, 1, 3], np.int32), "scores": scores, "object_scores": scores}
        return dataclasses.replace(three_things(image_id), **things)

    store = make_store(tmp_path / "store", list(map(with_dog, "abcd", [0.5, 0.1, 0.8, 0.3])))
    assert cli("view", store, "--label", "dog", "--sample", 2, "--out", tmp_path / "page.html").exit_code == 0
    assert ids_in((tmp_path / "page.html").read_text()) == ["c", "a"]
    page = visit(tmp_path / "page.html")
    assert '"dog": 3 of 4' in page.inner_text(".lead")
    assert keys(page, ".box:visible") == keys(page, "tr.match") == ["r2", "r2"]


def test_a_hyperedge_lights_its_words_and_arcs(trained, tmp_path, visit):
    html_of(trained / "test", tmp_path, sample=1)
    question = visit(tmp_path / "page.html").locator(".question").first
    words = question.locator(".word").all_text_contents()
    assert words == question.locator("h3").inner_text().split()
    assert question.locator(".arrow").count() == len(words) - 1
    walk = question.locator(".walks li", has_text="→").first
    walk.hover()
    walked = re.findall(r"[a-z]+", walk.inner_text())
    assert sorted(question.locator(".word.lit").all_text_contents()) == sorted(walked)
    assert question.locator(".arrow.lit").count() == len(walked) - 1


def test_markup_in_names_labels_questions_and_answers_stays_text(tmp_path, visit):
    store = make_store(tmp_path / "<script>", [three_things(f"{ATTACK}.jpg", "<script>")])
    table = tmp_path / "questions.jsonl"
    table.write_text(json.dumps({"image": f"{ATTACK}.jpg", "question": f"Why {ATTACK}?", "answer": f"so {ATTACK}"}))
    regionfeat.prepare_dataset(store, table, tmp_path / "dataset", parser="none")
    regionfeat.train_head(tmp_path / "dataset", "topdown", tmp_path / "run", settings={**TINY, "holdout": 0})
    for subject in (store, tmp_path / "dataset", tmp_path / "run"):
        html_of(subject, tmp_path)
        page = visit(tmp_path / "page.html")
        text = page.inner_text("body")
        assert f"{ATTACK}.jpg" in text
        assert "red <script>" in page.text_content(".label[data-is=r1]")
        assert subject == store or (f"Why {ATTACK}?" in text and f"so {ATTACK}" in text)
        assert page.locator("img").count() == 0
    assert "which the run was trained on" in text


def test_the_policy_stops_a_script_that_is_not_the_page_s_own(tmp_path, browser):
    html = html_of(make_store(tmp_path / "store", [make_regions("a")]), tmp_path)
    with browser.new_page() as page:
        page.set_content(html.replace("</main>", "<script>document.title = 'taken'</script></main>"))
        assert page.title().startswith("store")


def test_a_run_is_shown_on_its_held_out_images(trained, tmp_path, visit):
    html_of(trained / "han", tmp_path, sample=4)
    page = visit(tmp_path / "page.html")
    assert page.inner_text("#accuracy") == f"{regionfeat.describe(trained / 'han')['best']['val_accuracy']:.1f}%"
    assert "held out" in page.inner_text("main")
    assert page.locator(".curve circle").count() == 2 * TINY["epochs"]
    for verdict, agrees in (("right", True), ("wrong", False)):
        replies = page.locator(f".reply:has(.{verdict})").all()
        assert [reply.locator("strong").inner_text() == reply.locator("b").inner_text() for reply in replies] == [
            agrees
        ] * 2

    card = page.locator("article").first
    assert sum(int(text[:-1]) for text in card.locator(".words small").all_inner_texts()) == pytest.approx(100, abs=3)
    strongest = card.locator("h4:text('on regions') + ol li").first
    strongest.hover()
    assert (
        card.locator(".label.lit")
        .text_content()
        .startswith(strongest.locator("span").inner_text().split(" confidence")[0])
    )
    walk = card.locator("h4:text('question') + ol li").first
    walk.hover()
    assert card.locator(".words .lit").count() == walk.inner_text().count("→") + 1


def test_a_run_finds_its_validation_data_after_a_move_and_does_without_it(trained, tmp_path, cli):
    old, new = shutil.copytree(trained, tmp_path / "old"), tmp_path / "new"
    regionfeat.train_head(old / "train", "coattention", old / "run", val=old / "test", settings=TINY)
    old.rename(new)
    accuracy = f">{regionfeat.evaluate_run(new / 'run', new / 'test')['accuracy']:.1f}%</strong>"
    assert accuracy in html_of(new / "run", tmp_path)

    (new / "test").rename(new / "renamed")
    html = html_of(new / "run", tmp_path)
    assert "no scores or examples" in html
    assert "Training loss" in html
    html = html_of(new / "run", tmp_path, dataset=new / "renamed", ids=["62"])
    assert accuracy in html
    assert set(re.findall(r"train2014/\S+jpg", html)) == {coco_name(62)}
    assert "searches a store" in cli("view", new / "run", "--label", "cat", "--out", tmp_path / "other.html").stderr
    assert cli("view", new / "run", "--dataset", new / "test", "--out", tmp_path / "other.html").exit_code == 1


def test_a_sample_is_seeded_and_stated_and_ids_are_found(tmp_path):
    store = make_store(tmp_path / "store", [make_regions(coco_name(number), number) for number in range(50)])
    html = html_of(store, tmp_path, sample=3)
    assert "sample of 3 of 50 images" in html
    assert len(ids_in(html)) == 3
    assert (
        ids_in(html) == ids_in(html_of(store, tmp_path, sample=3)) != ids_in(html_of(store, tmp_path, sample=3, seed=1))
    )
    assert ids_in(html_of(store, tmp_path, ids=["42", coco_name(7).split("/")[1]])) == [coco_name(42), coco_name(7)]


def test_photos_are_upright_and_shrunk_and_keep_their_place_secret(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # on its side
    photo = save_photo(tmp_path / "a.jpg", "red", (1200, 1600), exif=exif)
    (shown,) = photos_in(html_of(store_of_photos(tmp_path / "store", {str(photo): photo}), tmp_path))
    assert (shown.size, dict(shown.getexif())) == ((800, 600), {})


def test_moved_photos_are_found_but_never_a_namesake_or_a_changed_one(tmp_path):
    colours = {"all/cats/1.bmp": "red", "all/dogs/1.bmp": "green", "all/dogs/2.bmp": "blue"}
    store = store_of_photos(tmp_path / "store", {name: save_photo(tmp_path / name, colours[name]) for name in colours})
    assert colours_in(html_of(store, tmp_path)) == ["red", "green", "blue"]
    moved = (tmp_path / "all").rename(tmp_path / "moved")
    save_photo(tmp_path / "all/cats/1.bmp", "blue")
    assert html_of(store, tmp_path).count("drawn on a blank") == 3
    assert colours_in(html_of(store, tmp_path, photos=moved)) == ["red", "green", "blue"]
    assert colours_in(html_of(store, tmp_path, photos=moved / "dogs")) == ["green", "blue"]
    save_photo(moved / "dogs/2.bmp", "blue", (480, 640))
    assert "another shape" in html_of(store, tmp_path, photos=moved)


def test_an_imported_store_needs_no_scores_labels_or_graph(tmp_path, visit):
    full = three_things("42")
    store = make_store(tmp_path / "store", [Regions("42", 640, 480, full.features, full.boxes)])
    imported = {"weights": None, "fingerprint": {"source": "old.tsv"}, "labels": {"objects": [], "attributes": []}}
    STORE.write_manifest(store, replace(STORE.read_manifest(store), **imported))
    html_of(store, tmp_path)
    page = visit(tmp_path / "page.html")
    assert page.locator(".box:visible").count() == 4
    blank = page.locator(".blank").bounding_box()
    assert blank["width"] / blank["height"] == pytest.approx(640 / 480)
    save_photo(tmp_path / "coco" / coco_name(42), "green", (320, 240))
    assert colours_in(html_of(store, tmp_path, photos=tmp_path / "coco")) == ["green"]


def test_an_annotated_graph_is_not_tied_to_the_detector_s_boxes():
    prepared = {"nodes": ["man", "hat", "tall", "wearing"], "edges": [[0, 2], [0, 3], [3, 1]], "hyperedges": []}
    scene = Scene(three_things("a"), prepared)
    assert (list(scene.objects), scene.attributes, scene.relations, scene.rows) == ([0, 1], {0: [2]}, [(0, 3, 1)], [])


def test_attention_on_the_best_regions_is_put_back_on_their_rows():
    unsorted = dataclasses.replace(three_things("a"), scores=np.array([0.1, 0.8, 0.2, 0.9], np.float32))
    assert list(Attention([0.3, 0.7], [], [], []).by_row(unsorted).items()) == [(3, 0.7), (1, 0.3)]


def test_no_label_of_a_crowded_scene_graph_covers_another():
    regions = make_regions("a", count=60)
    drawing = draw_scene(Scene(dataclasses.replace(regions, scene_graph=geometric_scene_graph(regions, 0))))
    taken = [item.place for item in (*drawing.nodes, *drawing.arrows)]
    assert (len(drawing.arrows), len(drawing.nodes) + len(drawing.loose)) == (20, 60)
    assert not any_overlap(taken)
    assert all(0 <= place.x <= WIDTH - place.width for place in taken)


def test_mistakes_get_one_line_and_overwrite_nothing(tmp_path, cli):
    store, out = make_store(tmp_path / "store", [make_regions("a/1.jpg"), make_regions("b/1.jpg")]), tmp_path / "x.html"
    for arguments, status, words in (
        ([tmp_path], 1, "not a store, dataset or run"),
        ([store, "--id", "2"], 1, "has no image 2"),
        ([store, "--id", "1.jpg"], 1, "the whole id"),
        ([store, "--sample", 0], 2, "at least 1"),
        ([store, "--dataset", store], 2, "is a store"),
        ([store, "--label", "cat", "--id", "a/1.jpg"], 2, "give one of them"),
        ([store, "--photos", tmp_path / "absent"], 1, "does not exist"),
    ):
        result = cli("view", *arguments, "--out", out)
        assert (result.exit_code, words in result.stderr, result.stderr.count("\n")) == (status, True, 1)
    assert not out.exists()
    out.write_text("mine")
    assert "--overwrite" in cli("view", store, "--out", out).stderr
    assert out.read_text() == "mine"
    assert cli("view", store, "--out", out, "--overwrite").exit_code == 0
    assert ids_in(out.read_text()) == ["a/1.jpg", "b/1.jpg"]


def test_viewing_data_and_refusing_a_question_load_no_torch(trained, tmp_path):
    code = f"""
for name in ("store", "test"):
    regionfeat.write_page({str(trained)!r} + "/" + name, {str(tmp_path)!r} + "/" + name, sample=1)
try:
    regionfeat.ask_question("run", "photo.jpg", "why " * 501)
except regionfeat.RegionfeatError:
    pass"""
    assert not modules_loaded_by(code) & {"torch", "apache_beam", "spacy"}
