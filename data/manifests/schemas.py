"""Every manifest, field by field. `docs/formats.md` describes them for users."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, field

from regionfeat.data.manifests.fingerprint import Fingerprint

# Whose numbers a reference uses. COCO's 42, an abstract scene's 42 and 42.jpg are three different pictures.
Naming = Literal["coco", "abstract", "visual-genome", "file-names", "any"]
Numbering = Literal["coco", "visual-genome"]  # what a user can say that bare numbers are
Task = Literal["answering", "captioning"]
Match = Literal["exact", "vqa"]
SettingValues = dict[str, Any]  # checked by the group of settings that declares them
Facts = dict[str, Any]  # a report for the user, as plain values that JSON can hold


class Fields(Struct, frozen=True, omit_defaults=True):
    """A field with a default is written only when it has another value."""


class Manifest(Fields, frozen=True, kw_only=True):
    complete: bool  # whether the job that makes the folder has ended
    partial: tuple[str, ...] = ()  # why the data that it was made from was not whole


class LabelNames(Fields, frozen=True):
    objects: tuple[str, ...]
    attributes: tuple[str, ...]


class StoreManifest(Manifest, frozen=True, kw_only=True):
    """It is `complete` only if it has no `gaps`, which it keeps in place of `partial`."""

    complete: bool = field(name="finished")
    fingerprint: Fingerprint
    weights: str | None  # this and the precision are None for an import
    precision: str | None
    dtype: str
    feature_width: int
    labels: LabelNames
    parts: tuple[str, ...] = ()  # such as "3/8"
    numbers: Naming | None = None
    gaps: dict[str, str] = {}  # see `store/gaps.py`
    guessed_sizes: bool = False  # whether any record's size is a guess
    photos: str | None = None  # the folder in which `import` looks up sizes
    selection: str | None = None  # a digest of what `select` was to copy, by which it resumes


class AnnotationSummary(Fields, frozen=True):
    format: str
    split: str
    answered: bool
    without_image: int
    digest: str
    numbered_images: bool | None = None  # for captions
    flawed: int = 0  # records that were left out, as broken or unanswered
    soft_labels: bool = False  # whether any example has `credits`


class Preparation(Fields, frozen=True):
    tokeniser: int
    parser: str | None
    vectors: str | None
    walks: int
    walk_length: int
    scene_graphs: str | None
    relation_run: str | None = None


class TableCounts(Fields, frozen=True):
    examples: int
    images: int


class DatasetManifest(Manifest, frozen=True, kw_only=True):
    id: str  # equal for datasets with the same questions, images and preparation, wherever they are
    task: Task
    match: Match
    store: str  # relative to the dataset, if both are on disk or in one bucket
    fingerprint: Fingerprint
    annotations: AnnotationSummary
    records: str  # a digest of the images' checksums
    preparation: Preparation
    rows: TableCounts
    parts: TableCounts


class Sizes(Struct, frozen=True):
    """What the data decides about a head's shape."""

    words: int
    word_width: int
    features: int
    answers: int
    images: int = 0  # that a captioner is trained on


class ScheduleSummary(Fields, frozen=True):
    optimizer: str
    batch_size: int
    epochs: int
    learning_rate: float
    decay: str
    steps_per_epoch: int


class Extraction(Fields, frozen=True):
    weights: str | None
    precision: str | None
    dtype: str


class DatasetPaths(Fields, frozen=True):
    """Relative to the run, so that it can be moved together with its data."""

    training: tuple[str, ...]
    validation: tuple[str, ...]


class RunManifest(Manifest, frozen=True, kw_only=True):
    head: str
    settings: SettingValues  # which are the head's own
    sizes: Sizes
    schedule: ScheduleSummary
    fingerprint: Fingerprint
    extraction: Extraction
    preparation: Preparation
    answers_spelt_for: str
    training_data: tuple[str, ...]  # the datasets' ids
    validation_data: tuple[str, ...]
    datasets: DatasetPaths
    answers: str  # a digest of them
    vocabulary: str | None  # a digest of its file
    init: str | None  # a digest of the weights that it started from
    head_file: str | None = None  # the name of the file that a user's own head was in, for messages alone
    validated_on_training_photos: bool = False
    device: str | None = None  # the kind that it trains on. Version 1 did not say, nor the next.
    precision: Literal["fp32", "bf16"] | None = None
    onednn: bool = False  # whether its float32 products are oneDNN's
    begun_in_version_1: bool = False  # Then it has no checksums or list of photos, and validates on every photo.


class Metrics(Fields, frozen=True, kw_only=True):
    """A line of `metrics.jsonl`."""

    epoch: int | None = None
    step: int
    loss: float | None = None
    loss_rpn_cls: float | None = None  # These five are a detector's.
    loss_rpn_loc: float | None = None
    loss_cls: float | None = None
    loss_box_reg: float | None = None
    loss_attribute: float | None = None
    val_accuracy: float | None = None
    val_cider: float | None = None
    seconds: float | None = None
    final: bool = False

    @property
    def score(self) -> float:
        return self.val_accuracy or self.val_cider or 0


class RelationCounts(Fields, frozen=True):
    images: int
    relations: int


class RelationSizes(Fields, frozen=True):
    labels: int
    predicates: int
    words: int
    feature_width: int  # 0 for a head that uses no features


class RelationSchedule(Fields, frozen=True):
    epochs: int
    seed: int


class RelationRunManifest(Manifest, frozen=True, kw_only=True):
    id: str | None  # a digest of the weights and the vocabulary, once they are written
    trained_on: RelationCounts
    data: str
    vectors: str | None
    detector: Fingerprint | None
    sizes: RelationSizes
    settings: RelationSchedule
    scores: Facts | None


class DetectorSources(Fields, frozen=True):
    """Digests."""

    weights: str = field(name="starting weights")
    labels: str
    examples: str = field(name="images or annotations")


class DetectorManifest(Manifest, frozen=True, kw_only=True):
    recipe: SettingValues
    sources: DetectorSources
    failed: dict[str, str]  # each photo that was left out, and why


class ExportSettings(Fields, frozen=True):
    format: str
    layout: str | None
    shard_size: int = field(name="shard size")
    renumber: bool
    features: bool
    records: str = field(name="the records' digest")
    questions: str | None = field(name="the questions' digest")
    weights: str | None = field(default=None, name="the weights' digest")  # if they gave class probabilities


class Origin(Fields, frozen=True):
    """What an export says of its store, so that importing it needs no options. Each Parquet file has a copy."""

    fingerprint: Fingerprint  # The files' own names are the same in every export, so they cannot name the features.
    labels: tuple[tuple[str, ...], tuple[str, ...]]
    numbers: Naming | None = None  # the data set that numbers the images, if the ids are bare numbers
    partial: tuple[str, ...] = ()
    parts: int = 0
    relation_run: str | None = None  # that gave the store's graphs their edges, if they were learned
    guessed_sizes: bool = False


class ExportManifest(Manifest, frozen=True, kw_only=True):
    settings: ExportSettings
    origin: Origin


def partial_fact(reasons: Iterable[str]) -> Facts:
    """A report's `partial` key, which is left out if the data was whole."""
    distinct = list(dict.fromkeys(reasons))
    return {"partial": distinct} if distinct else {}
