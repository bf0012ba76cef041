"""Finds a detector's checkpoint and label names, on disk or by downloading them. Loads no torch."""

import os
import re
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path

from regionfeat.data.errors import RegionfeatError, WeightsUnavailableError, require_extra
from regionfeat.data.io.checksums import read_checked
from regionfeat.data.io.files import file_digest, read_json, read_text
from regionfeat.data.io.locations import is_remote, location
from regionfeat.data.manifests.folders import DETECTOR, kind_name
from regionfeat.data.regions import Labels
from regionfeat.extract.detectors.families import DETR, IMAGENET, VISUAL_GENOME, Family
from regionfeat.extract.settings import DETR_WEIGHTS, IMAGENET_WEIGHTS, VISUAL_GENOME_WEIGHTS
from regionfeat.extract.weights import published
from regionfeat.extract.weights.architecture import Architecture
from regionfeat.extract.weights.from_url import local_copy

_IMAGENET_CLASSES = 1000
_CHECKPOINT_NAMES = ("model.safetensors", "pytorch_model.bin")
_LABEL_FILES = tuple(file.name for file in published.LABEL_LISTS)


@dataclass(frozen=True)
class Weights:
    """A checkpoint on this machine. `source` is the name, URL or absolute path that finds it again."""

    source: str
    family: Family
    checkpoint: Path
    labels: Labels
    side_files: tuple[Path, ...]
    architecture: Architecture | None = None  # if `train-detector` made them
    checked_sha256: str | None = None  # if finding the checkpoint took hashing it
    # Not a cached property, which would grow the object while another thread pickles it for a worker.
    _hashed: list[str] = field(default_factory=list, init=False, repr=False, compare=False)

    def sha256(self) -> str:
        if not self._hashed:
            self._hashed.append(self.checked_sha256 or file_digest(self.checkpoint))
        return self._hashed[0]

    def files(self) -> dict[str, Path]:
        """Each under the name that it needs in a folder of weights."""
        name = {".safetensors": "model.safetensors", ".pkl": "model.pkl"}.get(
            self.checkpoint.suffix, "pytorch_model.bin"
        )
        return {name: self.checkpoint, **{path.name: path for path in self.side_files}}


def find_weights(name_or_path: str) -> Weights:
    """Resolve a folder, a checkpoint file, the URL of either, or a name, downloading on first use."""
    path = location(name_or_path).expanduser()
    if is_remote(path) and path.exists():
        source, checkpoint = str(path), local_copy(_checkpoint_in(path), ("config.json", *_LABEL_FILES))
    elif path.exists():
        source = os.path.abspath(path)
        checkpoint = _checkpoint_in(Path(source))
    elif name_or_path == VISUAL_GENOME_WEIGHTS:
        return _published_weights()
    elif name_or_path == DETR_WEIGHTS or re.fullmatch(r"timm/[\w.-]+", name_or_path):
        source, config = name_or_path, _from_hub(name_or_path, "config.json")
        if not (known := _other_family(config)):  # before the large file is fetched
            raise RegionfeatError(f"{source} is neither DETR nor a timm ResNet")
        return Weights(source, known[0], _from_hub(source, "model.safetensors"), known[1], (config,))
    else:
        raise WeightsUnavailableError(
            f"no weights at {name_or_path}: give a file, a folder, {VISUAL_GENOME_WEIGHTS}, {DETR_WEIGHTS}, "
            f"or a timm ResNet such as {IMAGENET_WEIGHTS}"
        )

    config = checkpoint.parent / "config.json"
    if other := config.exists() and _other_family(config):
        return Weights(source, other[0], checkpoint, other[1], (config,))
    architecture = Architecture.read(checkpoint)
    if architecture and not all((checkpoint.parent / name).exists() for name in _LABEL_FILES):
        raise WeightsUnavailableError(
            f"{source if is_remote(path) else checkpoint} needs its own {' and '.join(_LABEL_FILES)} beside it"
        )
    if architecture:
        read_checked(checkpoint, required=False)
    lists = tuple(
        _label_list(checkpoint.parent, file, source if is_remote(path) else None) for file in published.LABEL_LISTS
    )
    return Weights(source, VISUAL_GENOME, checkpoint, _labels(*lists), lists, architecture)


def read_labels(folder: Path) -> Labels:
    """The label names in a folder of the user's. There need be no attributes."""
    objects, attributes = (folder / name for name in _LABEL_FILES)
    if not objects.is_file():
        raise RegionfeatError(f"{folder} is not a folder that holds {objects.name}")
    return _labels(objects, attributes)


def _published_weights() -> Weights:
    checkpoint = published.fetch(published.CHECKPOINT)
    lists = tuple(map(published.fetch, published.LABEL_LISTS))
    sha256 = published.CHECKPOINT.sha256
    return Weights(VISUAL_GENOME_WEIGHTS, VISUAL_GENOME, checkpoint, _labels(*lists), lists, checked_sha256=sha256)


def _labels(objects: Path, attributes: Path) -> Labels:
    labels = Labels(read_label_names(objects), read_label_names(attributes) if attributes.exists() else ())
    if not labels.objects:
        raise RegionfeatError(f"{objects} is empty; it should have a label on each line")
    return labels


def _checkpoint_in(path: Path) -> Path:
    if path.is_dir():
        usual = [path / name for name in _CHECKPOINT_NAMES if (path / name).exists()][:1]
        found = usual or sorted(file for file in path.iterdir() if file.suffix in (".pkl", ".pth", ".caffemodel"))
        if not found and kind_name(path) == DETECTOR.name:
            raise WeightsUnavailableError(f"{path} is not finished; run the same `regionfeat train-detector` again")
        if len(found) != 1:
            raise WeightsUnavailableError(
                f"{path} holds no {' or '.join(_CHECKPOINT_NAMES)}; name the checkpoint file itself"
            )
        path = found[0]
    if path.suffix.lower() in (".caffemodel", ".prototxt"):
        raise RegionfeatError(
            f"{path} is Caffe's own model, which is not supported. "
            f"Use its conversion: {VISUAL_GENOME_WEIGHTS}, or UNC's faster_rcnn_from_caffe_attr.pkl"
        )
    return path


def _other_family(config_path: Path) -> tuple[Family, Labels] | None:
    """What a hub config describes, if that is not a Visual Genome network."""
    config = read_json(config_path)
    if isinstance(config, dict) and config.get("model_type") == "detr":
        return DETR, _detr_labels(config_path)
    if isinstance(config, dict) and "architecture" in config:
        return IMAGENET, _timm_labels(config_path)
    return None


def _from_hub(repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, filename)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, filename))
    except Exception as error:  # The hub client passes on its HTTP library's errors too.
        raise WeightsUnavailableError(
            f"cannot download {filename} of {repository} from huggingface.co ({type(error).__name__}). "
            "Put it in a folder and pass that as --weights"
        ) from error


def _detr_labels(config_path: Path) -> Labels:
    config = read_json(config_path)
    # Neither setting changes a tensor's shape, so the checkpoint would load and give wrong features.
    if config.get("dilation") or config.get("position_embedding_type", "sine") != "sine":
        raise RegionfeatError(f"{config_path} describes a variant of DETR; only {DETR_WEIGHTS}'s network is supported")
    names = config.get("id2label", {})
    return Labels(tuple(names[index] for index in sorted(names, key=int)))


def _timm_labels(config_path: Path) -> Labels:
    """The config's own names, else ImageNet's, else numbers."""
    config = read_json(config_path)
    if not (count := config.get("num_classes")):
        raise RegionfeatError(f"{config_path} describes a model with no classifier, which could not label its cells")
    require_extra("timm", "timm", "an ImageNet ResNet")
    if config.get("label_names") or count != _IMAGENET_CLASSES:
        return Labels(tuple(map(str, config.get("label_names") or range(count))))
    folder = Path(str(distribution("timm").locate_file("timm/data/_info")))  # Importing timm would take seconds.
    lemmas = dict(line.split("\t") for line in read_text(folder / "imagenet_synset_to_lemma.txt").splitlines())
    synsets = read_text(folder / "imagenet_synsets.txt").split()
    return Labels(tuple(lemmas[synset].split(",")[0].strip().lower() for synset in synsets))


def _label_list(folder: Path, file: published.PublishedFile, url: str | None) -> Path:
    """A list beside the user's own checkpoint may hold any names."""
    if (folder / file.name).exists():
        return folder / file.name
    try:
        return published.fetch(file)
    except WeightsUnavailableError as error:
        raise WeightsUnavailableError(
            f"{error}, or {f'with the checkpoint at {url}' if url else f'in {folder}'}"
        ) from error


def read_label_names(path: Path) -> tuple[str, ...]:
    """One class a line, named by the first of its comma-separated synonyms. Our ids never count the background."""
    names = [line.split(",")[0].strip() for line in read_text(path).splitlines() if line.strip()]
    return tuple(name for name in names if name.lower() not in ("__background__", "__no_attribute__"))
