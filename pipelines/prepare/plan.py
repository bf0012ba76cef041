"""The driver's side of `prepare`: reads annotations, finds their images, plans the parts and runs the job."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from regionfeat.data.annotations.formats import Annotations, read_annotations
from regionfeat.data.annotations.records import SeveralSplitsError
from regionfeat.data.annotations.table import chosen_columns
from regionfeat.data.dataset.reader import (
    EXAMPLES,
    IMAGES,
    Dataset,
    WordVectors,
    part_path,
    write_vectors,
)
from regionfeat.data.dataset.shares import Share
from regionfeat.data.dataset.words import TOKENISER, tokenise
from regionfeat.data.errors import SettingError
from regionfeat.data.io.files import digest, file_digest, output_path
from regionfeat.data.io.locations import Paths, as_paths, local_path, local_paths, reference_to
from regionfeat.data.io.tables import among, is_intact
from regionfeat.data.manifests.fingerprint import require_same
from regionfeat.data.manifests.folders import DATASET, kind_name, staged
from regionfeat.data.manifests.schemas import (
    AnnotationSummary,
    DatasetManifest,
    Facts,
    Match,
    Preparation,
)
from regionfeat.data.store.graph_origins import graph_origins, require_unmixed
from regionfeat.data.store.numbering import finder_in
from regionfeat.data.store.reader import Store
from regionfeat.data.store.records import decode_scene_graph
from regionfeat.graphs.defaults import NO_PARSER
from regionfeat.graphs.glove import read_glove
from regionfeat.graphs.hypergraph import flatten_scene_graph
from regionfeat.graphs.parsing import Parser
from regionfeat.graphs.scene import PREDICATES
from regionfeat.pipelines.prepare.choices import PreparationSettings
from regionfeat.pipelines.prepare.job import PrepareJob
from regionfeat.pipelines.prepare.join import (
    annotated_graphs,
    is_answered_throughout,
    join,
    report_merged_answers,
    usual_match,
)
from regionfeat.pipelines.prepare.parts import Parts
from regionfeat.pipelines.runners.job import release_model
from regionfeat.pipelines.runners.runner import RunnerOptions, open_runner, showing_progress

_log = logging.getLogger(__name__)


class PreparationReport(NamedTuple):
    examples: int
    images: int
    without_image: list[str]  # ids of the examples left out because their image is not in the store
    excluded: int  # examples
    unit: str  # what the examples are: "questions" or "captions"
    partial: Sequence[str] = ()  # why the store was not whole, if it was not
    flawed: Sequence[str] = ()  # each record that was left out as broken or unanswered, and why


def prepare_dataset(
    store: str | os.PathLike[str],
    annotations: Paths,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    format: str | None = None,
    column: Mapping[str, str] | Sequence[str] = (),
    shares: str | Mapping[str, float] | None = None,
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
        column: which of a table's columns holds a field, such as {"question": "text"}.
        shares: divides the images, such as {"train": 0.9, "test": 0.1}. `split` then takes one part.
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
    share = None if shares is None else Share(shares, split)
    files = local_paths(annotations, "annotations")
    try:
        source = read_annotations(files, None if share else split, format, chosen_columns(column))
    except SeveralSplitsError as error:
        if share:
            raise SettingError(f"--shares divides annotations that are of one split. Without it: {error}") from None
        raise
    rule, tokeniser = _rules(None if overwrite else out, source, settings.match)
    finder = finder_in(opened, settings.images, settings.numbers)
    joined = join(source, opened, finder, [Dataset(path) for path in as_paths(exclude)], share)
    graphs = annotated_graphs(paths, finder, joined) if (paths := local_paths(scene_graphs, "scene graphs")) else {}
    model = None if settings.parser.lower() == NO_PARSER else settings.parser
    image_ids, parts = list(joined.known_as), Parts(joined, graphs, tokeniser, parses=model is not None)
    origin = ("annotated", None) if graphs else _graph_origin(opened, image_ids)
    answered = is_answered_throughout(joined)
    if source.format == "table" and rule == "vqa":
        report_merged_answers(joined)

    job = PrepareJob(out.resolve(), opened.path, model, settings.walks, settings.walk_length)
    with job.loaded() as tools:
        parser = tools.parser

    def words() -> set[str]:
        names = _node_names(opened, image_ids, graphs, origin[0])
        return parts.words() | {word for name in names for word in tokenise(name, tokeniser)}

    word_vectors, vectors_name = _word_vectors(words, vectors, parser)
    summary = AnnotationSummary(
        source.format,
        share.name if share else source.split,
        answered=answered,
        without_image=len(joined.without_image),
        digest=parts.digest(),
        numbered_images=source.numbers_its_images() if source.task == "captioning" else None,
        flawed=len(source.left_out),
        soft_labels=source.questions.column("credits").null_count < len(source.questions),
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
        rows=parts.rows,
        parts=parts.counts,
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
    gaps = list(manifest.partial)
    return PreparationReport(
        joined.examples, len(image_ids), joined.without_image, joined.excluded, source.unit, gaps, source.left_out
    )


def _rules(resumed: Path | None, source: Annotations, match: Match | None) -> tuple[Match, int]:
    """How answers match, and the tokeniser's version. A dataset that is already there keeps its own."""
    if resumed and kind_name(resumed) == DATASET.name:
        manifest = DATASET.read_manifest(resumed)
        return match or manifest.match, manifest.preparation.tokeniser
    return match or usual_match(source), TOKENISER


def _graph_origin(store: Store, image_ids: list[str]) -> tuple[str | None, str | None]:
    """The source of the images' scene graphs, and the relation run that gave them their edges."""
    origins = graph_origins(store.index.filter(among(store.index["id"], image_ids)))
    require_unmixed(origins, str(store.path))
    return "+".join(origin.source for origin in origins) or None, origins[0].run if origins else None


def _node_names(store: Store, image_ids: list[str], annotated: dict[str, bytes], source: str | None) -> set[str]:
    if annotated:
        return {name for record in annotated.values() for name in flatten_scene_graph(decode_scene_graph(record)).nodes}
    names = {*store.labels.objects, *store.labels.attributes, *PREDICATES}
    if source == "learned":  # Only the graphs say which predicates their head had.
        store.fetch(image_ids, regions=False)
        graphs = filter(None, map(store.scene_graph, image_ids))
        names.update(relation.predicate for graph in graphs for relation in graph.relations)
    return names


def _word_vectors(
    needed: Callable[[], set[str]], glove: str | os.PathLike[str] | None, parser: Parser | None
) -> tuple[WordVectors | None, str | None]:
    """The vectors, and a name that tells their source from any other."""
    words = set() if glove is None and parser is None else needed()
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
    parts: Parts,
    vectors: WordVectors | None,
    runner_options: RunnerOptions,
) -> None:
    counts = {EXAMPLES: parts.counts.examples, IMAGES: parts.counts.images}
    places = ((table, number) for table, count in counts.items() for number in range(count))
    if pending := {place for place in places if not is_intact(part_path(out, *place))}:
        DATASET.write_manifest(out, manifest)
        for table in counts:
            (out / table).mkdir(exist_ok=True)
        with open_runner(runner_options) as runner, showing_progress(job, len(pending), "parts"):
            runner.run(job, (part for part in parts if (part.table, part.number) in pending))
    release_model()
    if vectors:
        write_vectors(out, vectors)
    DATASET.write_manifest(out, replace(manifest, complete=True))
