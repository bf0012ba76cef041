"""Bottom-up region features, scene graphs and attention heads.

Each name is imported when first used, so that reading a store loads neither torch nor Beam.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regionfeat.data.dataset.reader import open_dataset as open_dataset
    from regionfeat.data.description import describe as describe
    from regionfeat.data.errors import RegionfeatError as RegionfeatError
    from regionfeat.data.errors import UnreadableImageError as UnreadableImageError
    from regionfeat.data.regions import Regions as Regions
    from regionfeat.data.regions import Relation as Relation
    from regionfeat.data.store.compare import compare_stores as compare_stores
    from regionfeat.data.store.merge import merge_stores as merge_stores
    from regionfeat.data.store.reader import Store as Store
    from regionfeat.data.store.reader import open_store as open_store
    from regionfeat.data.verification import verify as verify
    from regionfeat.extract.image_extractor import Extractor as Extractor
    from regionfeat.extract.weights.offline_copy import download_weights as download_weights
    from regionfeat.pages.viewing import write_page as write_page
    from regionfeat.pipelines.export.plan import export as export
    from regionfeat.pipelines.extract.plan import extract_images as extract_images
    from regionfeat.pipelines.importing import import_features as import_features
    from regionfeat.pipelines.prepare.plan import prepare_dataset as prepare_dataset
    from regionfeat.pipelines.relating import relate_store as relate_store
    from regionfeat.prediction.ask import ask_question as ask_question
    from regionfeat.prediction.caption import caption_images as caption_images
    from regionfeat.train.detector.train import train_detector as train_detector
    from regionfeat.train.inputs.collate import collate as collate
    from regionfeat.train.relations.train import train_relations as train_relations
    from regionfeat.train.scoring.evaluate import evaluate_run as evaluate_run
    from regionfeat.train.train import train_head as train_head

_HOMES = {
    "Extractor": "pipelines.extractor",
    "RegionfeatError": "data.errors",
    "Regions": "data.regions",
    "Relation": "data.regions",
    "Store": "data.store",
    "UnreadableImageError": "data.errors",
    "ask_question": "pipelines.asking",
    "caption_images": "pipelines.captioning",
    "collate": "train.collate",
    "compare_stores": "data.comparison",
    "describe": "data.description",
    "download_weights": "extract.downloading",
    "evaluate_run": "train.evaluation",
    "export": "pipelines.exporting",
    "extract_images": "pipelines.extraction",
    "import_features": "pipelines.importing",
    "merge_stores": "data.merging",
    "open_dataset": "data.dataset",
    "open_store": "data.store",
    "prepare_dataset": "pipelines.preparation",
    "relate_store": "pipelines.relating",
    "train_detector": "extract.training.training",
    "train_head": "train.training",
    "train_relations": "graphs.relations.training",
    "verify": "data.verification",
    "write_page": "pages.viewing",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'regionfeat' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"regionfeat.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
