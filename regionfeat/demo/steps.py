"""`regionfeat demo`: the whole chain on a small scale, through the very commands that it prints."""

import io
import json
import shlex
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import click

import regionfeat
from regionfeat.data.errors import RegionfeatError, WeightsUnavailableError
from regionfeat.data.regions import Regions
from regionfeat.demo import inputs
from regionfeat.extract.settings import DETR_WEIGHTS, VISUAL_GENOME_WEIGHTS
from regionfeat.extract.weights.finding import find_weights
from regionfeat.graphs.defaults import NO_PARSER, PARSER

_OBJECTS_SHOWN = 6
_RELATIONS_SHOWN = 3


def run_demo(out: Path, invoke: Callable[[list[str]], int | None], device: str | None = None) -> None:
    """Work in `out`. `invoke` runs one command line and returns its exit status."""

    def run(command: str, *arguments: object) -> str:
        words = [command, *map(str, arguments), *(["--device", device] if device and command != "prepare" else [])]
        click.secho(f"\n$ regionfeat {shlex.join(words)}", bold=True)
        with redirect_stdout(io.StringIO()) as printed:
            status = invoke(words)
        click.echo(printed.getvalue(), nl=False)
        if status:
            raise RegionfeatError(f"the demo's {command} step failed on some of its inputs; try it with a new --out")
        return printed.getvalue()

    _heading("1. Regions and scene graphs of real photos")
    click.echo("The photos are sample images from scikit-image.")
    inputs.write_photos(out / "photos")
    published = _has_published_weights()
    store = out / ("photos.store" if published else "photos-detr.store")
    run("extract", out / "photos", "--out", store, *([] if published else ["--weights", DETR_WEIGHTS]))
    for regions in regionfeat.open_store(store).values():
        _print_findings(regions)
    run("view", store, "--out", out / "photos.html", "--overwrite")

    _heading("2. A generated question set")
    click.echo(
        f"GENERATED DATA: {sum(inputs.COLLAGES.values())} collages, each of two random crops of those photos, with\n"
        "questions from templates in VQA's format. It shows the chain working, and is no benchmark.\n"
        "The light detector extracts them, at a small size, to be quick."
    )
    collages, questions, store = out / "generated-images", out / "generated-questions", out / "generated.store"
    inputs.write_question_set(collages, questions)
    run("extract", collages, "--out", store, "--weights", DETR_WEIGHTS, "--size", inputs.TILE_HEIGHT, "--regions", 10)
    parsing = _parser_options()
    for split in inputs.COLLAGES:
        run("prepare", store, questions, "--split", split, "--out", out / f"{split}.dataset", *parsing)

    _heading("3. The top-down head, and the same head blind")
    scores = []
    for name, options in (("topdown", []), ("blind", ["--blind"])):
        run("train", out / "train.dataset", "--head", "topdown", "--out", out / f"{name}.run", *options)
        scores.append(json.loads(run("evaluate", out / f"{name}.run", out / "test.dataset", "--json"))["accuracy"])

    _heading("4. Where the head looks")
    trained, page = out / "topdown.run", out / "topdown.html"
    run("ask", trained, collages / "test-000.jpg", "What is on the left?", "--html", out / "answer.html", "--overwrite")
    run("view", trained, "--dataset", out / "test.dataset", "--out", page, "--overwrite")

    seeing, blind = scores
    _heading("Result")
    click.echo(f"On the generated test questions, topdown scores {seeing:.1f}% and the blind floor {blind:.1f}%.")
    click.echo(f"Everything is in {out}. Run the commands above on your own photos and questions.")
    click.echo(f"To see its answers and attention, open {page.resolve().as_uri()}")


def _heading(text: str) -> None:
    click.secho(f"\n== {text} ==", bold=True)


def _has_published_weights() -> bool:
    try:
        find_weights(VISUAL_GENOME_WEIGHTS)
    except WeightsUnavailableError as error:
        click.echo(f"Note: {error}", err=True)
        click.echo(
            f"The published Visual Genome weights ({VISUAL_GENOME_WEIGHTS}) cannot be downloaded here,\n"
            "so the demo uses DETR, a light detector with COCO's labels and no attributes."
        )
        return False
    return True


def _parser_options() -> list[str]:
    if find_spec("spacy") and find_spec(PARSER):
        return []
    click.echo(f"\nspaCy's {PARSER} is not installed, so questions are only tokenised. That is enough for topdown.")
    return ["--parser", NO_PARSER]


def _print_findings(regions: Regions) -> None:
    assert regions.scene_graph is not None
    assert regions.scores is not None
    names = {thing.row: " ".join([*thing.attributes, thing.name]) for thing in regions.scene_graph.objects}
    objects = [f"{name} {regions.scores[row]:.2f}" for row, name in names.items()]
    relations = [f"{names[edge.subject]} {edge.predicate} {names[edge.object]}" for edge in regions.relations]
    click.echo(f"\n{regions.id}: {len(regions)} regions of {regions.features.shape[1]} features")
    click.echo(f"  objects:   {', '.join(objects[:_OBJECTS_SHOWN]) or 'none with confidence'}")
    if relations:
        click.echo(f"  relations: {'; '.join(relations[:_RELATIONS_SHOWN])}")
