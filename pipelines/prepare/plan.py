"""The driver's side of `prepare`: reads annotations, finds their images, plans the parts and runs the job."""

import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import to_builtins
from msgspec.structs import replace

from regionfeat.data.annotations.formats import read_annotations
from regionfeat.data.annotations.records import Annotation
from regionfeat.data.dataset.reader import (
    EXAMPLE_SCHEMA,
    EXAMPLES,
    IMAGES,
    Dataset,
    WordVectors,
    part_path,
    write_vectors,
)
from regionfeat.data.dataset.words import TOKENISER, caption_tokens, tokenise
from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import digest, file_digest, output_path
from regionfeat.data.io.locations import Paths, as_paths, local_path, local_paths, reference_to
from regionfeat.data.io.tables import among, is_intact, table_of
from regionfeat.data.manifests.fingerprint import require_same
from regionfeat.data.manifests.folders import DATASET, kind_name, staged
from regionfeat.data.manifests.schemas import (
    AnnotationSummary,
    DatasetManifest,
    Facts,
    Match,
    Preparation,
    TableCounts,
)
from regionfeat.data.regions import SceneGraph
from regionfeat.data.store.graph_origins import graph_origins, require_unmixed
from regionfeat.data.store.numbering import finder_in
from regionfeat.data.store.reader import Store
from regionfeat.data.store.records import encode_scene_graph
from regionfeat.graphs.defaults import NO_PARSER
from regionfeat.graphs.glove import read_glove
from regionfeat.graphs.hypergraph import flatten_scene_graph
from regionfeat.graphs.parsing import Parser
from regionfeat.graphs.scene import PREDICATES
from regionfeat.pipelines.prepare.choices import PreparationSettings
from regionfeat.pipelines.prepare.job import DatasetPart, PrepareJob
from regionfeat.pipelines.prepare.join import Joined, annotated_graphs, join, report_answers, report_captions
from regionfeat.pipelines.runners.job import release_model
from regionfeat.pipelines.runners.runner import RunnerOptions, open_runner, showing_progress

_PART_ROWS = 10_000
_INPUT_SCHEMA = pa.schema([*list(EXAMPLE_SCHEMA)[: EXAMPLE_SCHEMA.get_field_index("words")], ("sentence", pa.string())])

_log = logging.getLogger(__name__)


class PreparationReport(NamedTuple):
    examples: int
    images: int
    without_image: list[str]  # ids of the examples left out because their image is not in the store
    excluded: int  # examples
    unit: str  # what the examples are: "questions" or "captions"
    partial: Sequence[str] = ()  # why the store was not whole, if it was not


def prepare_dataset(
    store: str | os.PathLike[str],
    annotations: Paths,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    format: str | None = None,
    vectors: str | os.PathLike[str] | None = None,
    scene_graphs: Paths = (),
    exclude: Paths = (),
    workers: int | None = None,
    scheduler: str | None = None,
    beam_options: Sequence[str] = (),
    overwrite: bool = False,
    **choices: Any,
) -> PreparationReport:
    """Join one split's questions or captions to a store, with their trees, hyperedges and word vectors.

    Args:
        store: the store that holds their images.
        annotations: a data set's own files or folder.
        out: the dataset to write, or to finish.
        split: which split to read, where there are several; or a file of image names.
        format: which reader to use, where the files are not recognised as one data set's.
        vectors: a GloVe text file. By default, the parser's vectors.
        scene_graphs: GQA's or Visual Genome's files, to use in place of the store's graphs.
        exclude: datasets whose photos are to be left out.
        workers: how many worker processes. By default the work is done in this one.
        scheduler: the address of a Dask scheduler, whose workers are then used.
        beam_options: flags for another of Beam's runners.
        overwrite: replace a dataset that is already there.
        choices: `parser`, `walks`, `walk_length`, `images`, `match`, `numbers` and `partial`, as for `prepare`.
    """
    settings = PreparationSettings().overridden(choices)
    runner_options, opened, out = RunnerOptions(workers, scheduler, beam_options), Store(store), output_path(out)
    opened.require_finished(settings.partial)
    source = read_annotations(local_paths(annotations, "annotations"), split, format)
    rule, tokeniser = _rules(None if overwrite else out, source.format, settings.match)
    finder = finder_in(opened, settings.images, settings.numbers)
    joined = join(source, opened, finder, [Dataset(path) for path in as_paths(exclude)])
    graphs = annotated_graphs(paths, finder, joined) if (paths := local_paths(scene_graphs, "scene graphs")) else {}
    questions, image_ids = joined.questions, list(joined.known_as)
    origin = ("annotated", None) if graphs else _graph_origin(opened, image_ids)
    captioning = source.task == "captioning"
    if captioning:
        report_captions(questions)
    else:
        report_answers(questions, source.format, rule)
    words_of = functools.partial(caption_tokens if captioning else tokenise, version=tokeniser)
    examples = _examples_table(questions, words_of)
    parts = [*_parts(EXAMPLES, examples), *_parts(IMAGES, _images_table(joined, graphs))]

    model = None if settings.parser.lower() == NO_PARSER else settings.parser
    job = PrepareJob(out.resolve(), opened.path, model, settings.walks, settings.walk_length)
    with job.loaded() as tools:
        parser = tools.parser
    names = _node_names(opened, image_ids, graphs, origin[0])
    word_vectors, vectors_name = _word_vectors(_words(examples, names, tokeniser), vectors, parser)
    summary = AnnotationSummary(
        source.format,
        source.split,
        answered=all(question.text if captioning else question.answers for question in questions),
        without_image=len(joined.without_image),
        digest=digest([questions, joined.known_as, graphs]),
        numbered_images=source.numbers_its_images() if captioning else None,
    )
    parser_name = parser.name if parser else None
    manifest = DatasetManifest(
        complete=False,
        partial=opened.named_gaps(),
        id="",
        task=source.task,
        match=rule,
        store=reference_to(opened.path, out),
        fingerprint=opened.manifest.fingerprint,
        annotations=summary,
        records=digest([opened.checksums(image_id) for image_id in image_ids]),
        preparation=Preparation(tokeniser, parser_name, vectors_name, settings.walks, settings.walk_length, *origin),
        rows=TableCounts(len(examples), len(image_ids)),
        parts=TableCounts(*(sum(part.table == table for part in parts) for table in (EXAMPLES, IMAGES))),
    )
    manifest = replace(manifest, id=digest(_identity(manifest)))
    with DATASET.claim(out) as existing:
        if existing and overwrite:
            with staged(out) as replacement:
                job.dataset = replacement.resolve()
                _write(replacement, manifest, job, parts, word_vectors, runner_options)
                DATASET.replace(out, replacement)
        else:
            if existing:
                problem, cure = f"{out} was prepared otherwise", "Use another --out, or --overwrite"
                require_same(_identity(existing), _identity(manifest), problem, cure)
                manifest = replace(manifest, id=existing.id)  # by which its runs know it
            _write(out, manifest, job, parts, word_vectors, runner_options)
    return PreparationReport(
        len(examples), len(image_ids), joined.without_image, joined.excluded, source.unit, list(manifest.partial)
    )


def _rules(resumed: Path | None, format: str, match: Match | None) -> tuple[Match, int]:
    """How answers match, and the tokeniser's version. A dataset that is already there keeps its own."""
    if resumed and kind_name(resumed) == DATASET.name:
        manifest = DATASET.read_manifest(resumed)
        return match or manifest.match, manifest.preparation.tokeniser
    return match or ("exact" if format == "table" else "vqa"), TOKENISER


def _examples_table(questions: list[Annotation], words_of: Callable[[str], list[str]]) -> pa.Table:
    """Sorted by their words, so that repeats of a question share a part and are parsed once."""
    sentences = {text: " ".join(words_of(text)) for text in {question.text for question in questions}}
    rows = [
        (number, question.id, question.image, *question[3:], sentences[question.text])
        for number, question in enumerate(questions)
    ]
    try:
        return table_of(rows, _INPUT_SCHEMA).sort_by("sentence")
    except UnicodeEncodeError as error:
        raise RegionfeatError(f"the annotations hold half of a character, in {error.object!r}; mend it") from error


def _images_table(joined: Joined, graphs: dict[str, SceneGraph]) -> pa.Table:
    records = [encode_scene_graph(graphs[image_id]) if graphs else None for image_id in joined.known_as]
    return pa.table({"image": list(joined.known_as), "known_as": list(joined.known_as.values()), "annotated": records})


def _graph_origin(store: Store, image_ids: list[str]) -> tuple[str | None, str | None]:
    """The source of the images' scene graphs, and the relation run that gave them their edges."""
    origins = graph_origins(store.index.filter(among(store.index["id"], image_ids)))
    require_unmixed(origins, str(store.path))
    return "+".join(origin.source for origin in origins) or None, origins[0].run if origins else None


def _parts(name: str, table: pa.Table) -> Iterator[DatasetPart]:
    for number, start in enumerate(range(0, len(table), _PART_ROWS)):
        # Taken rather than sliced: a slice would be sent to its worker with the whole table behind it.
        yield DatasetPart(name, number, table.take(pa.array(range(start, min(start + _PART_ROWS, len(table))))))


def _node_names(store: Store, image_ids: list[str], annotated: dict[str, SceneGraph], source: str | None) -> set[str]:
    if annotated:
        return {name for graph in annotated.values() for name in flatten_scene_graph(graph).nodes}
    names = {*store.labels.objects, *store.labels.attributes, *PREDICATES}
    if source == "learned":  # Only the graphs say which predicates their head had.
        store.fetch(image_ids, regions=False)
        graphs = filter(None, map(store.scene_graph, image_ids))
        names.update(relation.predicate for graph in graphs for relation in graph.relations)
    return names


def _words(examples: pa.Table, names: set[str], tokeniser: int) -> set[str]:
    in_questions = (word for sentence in examples["sentence"].unique().to_pylist() for word in sentence.split())
    return {*in_questions, *(word for name in names for word in tokenise(name, tokeniser))}


def _word_vectors(
    words: set[str], glove: str | os.PathLike[str] | None, parser: Parser | None
) -> tuple[WordVectors | None, str | None]:
    """The vectors, and a name that tells their source from any other."""
    if glove is not None:
        file = local_path(glove, "word vectors")
        found, name = read_glove(file, words), f"file {file_digest(file)[:16]}"
    elif parser and (own := parser.word_vectors(words)):
        found, name = own, parser.name
    else:
        return None, None
    _log.info("Found vectors for %s of %s words", f"{len(found.words):,}", f"{len(words):,}")
    return found, name


def _identity(manifest: DatasetManifest) -> Facts:
    """What must be unchanged for the parts already written to be kept."""
    return {
        **to_builtins(manifest.fingerprint),
        **to_builtins(manifest.preparation),
        "match": manifest.match,
        "the count of examples": manifest.rows.examples,
        "the count of images": manifest.rows.images,
        "the annotations' digest": manifest.annotations.digest,
        "the images' digest": manifest.records,
    }


def _write(
    out: Path,
    manifest: DatasetManifest,
    job: PrepareJob,
    parts: list[DatasetPart],
    vectors: WordVectors | None,
    runner_options: RunnerOptions,
) -> None:
    pending = [part for part in parts if not is_intact(part_path(out, part.table, part.number))]
    if pending:
        DATASET.write_manifest(out, manifest)
        for table in (EXAMPLES, IMAGES):
            (out / table).mkdir(exist_ok=True)
        with open_runner(runner_options) as runner, showing_progress(job, len(pending), "parts"):
            runner.run(job, pending)
    release_model()
    if vectors:
        write_vectors(out, vectors)
    DATASET.write_manifest(out, replace(manifest, complete=True))
