"""`train-detector`, from the user's files to a folder of weights and its scores."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from msgspec.structs import replace
from safetensors.torch import save

from regionfeat.data.annotations.boxes.formats import read_annotated_images
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.checksums import write_with_checksum
from regionfeat.data.io.files import digest, file_digest, local_output_path, read_json, remove, write_json
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.manifests.fingerprint import require_resumable
from regionfeat.data.manifests.folders import DETECTOR, kind_name
from regionfeat.data.manifests.run_files import LAST, REPORT, TRAINED_WEIGHTS
from regionfeat.data.manifests.schemas import DetectorManifest, DetectorSources
from regionfeat.extract.hardware import choose_device, usable_gpus
from regionfeat.extract.tuned.convolution import cpu_has_bfloat16
from regionfeat.extract.tuned.precision import fastest_precision
from regionfeat.train.detector.examples import Example, encode, find_photos, split, unusable
from regionfeat.train.detector.exclusion import without_listed
from regionfeat.train.detector.presets import choose_settings
from regionfeat.train.detector.vocabulary import commonest_words, read_vocabulary
from regionfeat.train.engine.checkpoints import load_weights

try:
    from regionfeat.train.detector.evaluation import evaluate
    from regionfeat.train.detector.network import TrainableDetector
    from regionfeat.train.detector.standardising import standardised_inputs
    from regionfeat.train.detector.start import find_start
    from regionfeat.train.detector.task import Job, run_as_worker, run_steps
    from regionfeat.train.engine.devices import require_devices
    from regionfeat.train.engine.workers import run_in_workers
except ImportError as error:
    _IMPORT_ERROR: ImportError | None = error  # reported on use, so that the name can be imported and read about
else:
    _IMPORT_ERROR = None

_MOST_TRAINING_IMAGES_SCORED = 50
_NEXT = "next"  # within a trained detector's folder: where its replacement is trained, and can be resumed

_log = logging.getLogger(__name__)


def train_detector(
    images: Paths,
    annotations: Paths,
    out: str | os.PathLike[str],
    *,
    preset: str = "paper",
    settings: Mapping[str, Any] | None = None,
    init: str | os.PathLike[str] | None = None,
    imagenet: str | os.PathLike[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
    exclude: Paths = (),
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train the Visual Genome network, or resume doing so, and return its scores. `out` then serves as `weights`.

    Args:
        images: folders, files or lists of paths, as for extraction.
        annotations: Visual Genome's, COCO's, YOLO's, Pascal VOC's or Open Images' files, or a table of boxes.
        preset: "paper", or "small" for a CPU.
        settings: changes to the preset, by the names in `DetectorSettings`.
        init: a detector to fine-tune, in place of ImageNet weights.
        imagenet: a timm ResNet's hub name, or a file of timm's or torchvision's.
        labels: a folder of vocabularies. By default they are the commonest words.
        exclude: lists of photos to leave out, by their own names or COCO's.
        workers: processes; by default one for each GPU.
    """
    if _IMPORT_ERROR:
        raise RegionfeatError(
            f"training a detector needs detectron2, which cannot be loaded ({_IMPORT_ERROR}). "
            "`make env DETECTRON2=1` builds .env-detectron2, which has it"
        )
    out, chosen = local_output_path(out, "a run"), choose_settings(preset, settings or {})
    where, workers = _hardware(device, workers)
    start = find_start(chosen, os.fspath(init) if init else None, os.fspath(imagenet) if imagenet else None)
    if start.file.resolve().parent == out.resolve():
        raise SettingError(f"training would start from the weights in {out} and replace them; choose another --out")
    if (settings or {}).get("depth", start.architecture.depth) != start.architecture.depth:
        raise SettingError(f"{init} is a ResNet-{start.architecture.depth}; leave out --depth")
    chosen = chosen.overridden({"depth": start.architecture.depth})

    kept = annotated = read_annotated_images(as_paths(annotations))
    for listing in as_paths(exclude):
        kept = without_listed(kept, listing)
    if not kept:
        raise RegionfeatError("no annotated image is left to train on; check the annotations and --exclude")
    photos = find_photos(images, kept)
    counts = {"excluded": len(annotated) - len(kept), "without_image": len(kept) - len(photos)}

    with DETECTOR.claim(out) as existing, torch.random.fork_rng(range(torch.cuda.device_count())):
        final, earlier = out, None if overwrite else existing
        if (out / TRAINED_WEIGHTS).exists() and (overwrite or kind_name(out / _NEXT)):
            out = out / _NEXT
            earlier = None if overwrite else DETECTOR.read_manifest(out)
        failed = earlier.failed if earlier else unusable(photos, chosen.size)
        parts = split(
            [photo for photo in photos if photo.annotations.reference not in failed], chosen.holdout, chosen.seed
        )
        if labels:
            vocabulary = read_vocabulary(Path(labels))
        else:
            vocabulary = commonest_words((photo.annotations for photo in parts[0]), chosen.objects, chosen.attributes)
        training, held_out = (encode(part, vocabulary) for part in parts)
        if not training:
            raise RegionfeatError("no readable image has a box of a known class; check the images and any --labels")

        counts["boxes_left_out"] = sum(len(photo.annotations.boxes) for part in parts for photo in part) - sum(
            len(example.boxes) for example in training + held_out
        )
        if counts["boxes_left_out"]:
            _log.warning(
                "Leaving out %s boxes that are of other classes or have no area", f"{counts['boxes_left_out']:,}"
            )

        # What is left to the machine is settled once, so that a job can resume on another.
        before = chosen.restored(earlier.recipe) if earlier else None
        batch_size, precision = chosen.batch_size or (before and before.batch_size) or workers, chosen.precision
        if precision == "auto":
            precision = before.precision if before else _faster_precision(where)
        chosen = dataclasses.replace(chosen, batch_size=batch_size, precision=precision)
        labels_digest = digest([vocabulary.object_ids, vocabulary.attribute_ids])
        sources = DetectorSources(file_digest(start.file), labels_digest, _digest(training + held_out))
        manifest = DetectorManifest(complete=False, recipe=dataclasses.asdict(chosen), sources=sources, failed=failed)
        if earlier:
            require_resumable(out, earlier.recipe, manifest.recipe)
            require_resumable(out, earlier.sources, sources)
            if earlier.complete and (out / TRAINED_WEIGHTS).exists() and (out / REPORT).exists():
                if out != final:
                    DETECTOR.replace(final, out)
                _log.info("%s is already trained", final)
                return read_json(final / REPORT)
        if precision == "bf16" and where.type == "cpu" and not cpu_has_bfloat16():
            raise SettingError("this processor has no bfloat16; train with --precision fp32")
        if batch_size % workers:
            raise SettingError(f"{workers} workers cannot share a batch of {batch_size}; change --workers")

        job = Job(out, start, vocabulary.labels, chosen, batch_size, training)
        if job.labels.attributes and not (job.has_attributes() or (start.labels and start.labels.attributes)):
            raise RegionfeatError(f"no box has an attribute from {labels}; empty its attributes_vocab.txt")
        model = job.build()  # before anything is deleted, since it may be refused
        if not earlier:
            out.mkdir(exist_ok=True)
            DETECTOR.clear(out)
        DETECTOR.write_manifest(out, manifest)
        counts |= {"objects": len(job.labels.objects), "attributes": len(job.labels.attributes)}
        _log.info(
            "Training %s classes and %s attributes on %s images", counts["objects"], counts["attributes"], len(training)
        )
        _train(job, model, where, workers)
        vocabulary.write(out)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in model.checkpoint().items()}
        write_with_checksum(out / TRAINED_WEIGHTS, save(tensors, start.architecture.metadata()))

        scored = held_out or training[:_MOST_TRAINING_IMAGES_SCORED]
        report = {
            "training_images": len(training),
            **counts,
            "failed": [{"id": name, "reason": reason} for name, reason in failed.items()],
            "scored_on": "held-out images" if held_out else "training images",
            "scored_images": len(scored),
            "scored_boxes": sum(int((~example.crowd).sum()) for example in scored),
            **evaluate(model, scored, training),
        }
        write_json(out / REPORT, report)
        DETECTOR.write_manifest(out, replace(manifest, complete=True))
        remove(out / LAST)
        if out != final:
            DETECTOR.replace(final, out)
        return report


def _train(job: "Job", model: "TrainableDetector", device: torch.device, workers: int) -> None:
    try:
        with standardised_inputs(model.to(device), job.examples):
            if workers == 1:
                run_steps(job, model)
            else:
                run_in_workers(partial(run_as_worker, job, device.type), device.type, workers)
                load_weights(job.out / LAST, model.trained_parameters())
    except torch.OutOfMemoryError as error:
        raise RegionfeatError(f"{device} ran out of memory; free some, or lower --size or --regions") from error


def _hardware(requested: str | None, workers: int | None) -> tuple[torch.device, int]:
    gpus = usable_gpus()
    device = choose_device(requested, gpus)
    if workers is None:
        workers = gpus if device == "cuda" else 1
    require_devices(torch.device(device), workers)
    return torch.device(device), workers


def _faster_precision(device: torch.device) -> Literal["fp32", "bf16"]:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if fastest_precision(device).dtype == torch.bfloat16 else "fp32"


def _digest(examples: list[Example]) -> str:
    """Paths are left out, so that the images may move."""
    total = hashlib.sha256()
    for example in examples:
        total.update(repr((example.name, example.size, os.path.getsize(example.path))).encode())
        for array in (example.boxes, example.classes, example.attributes, example.crowd):
            total.update(array.tobytes())
    return total.hexdigest()
