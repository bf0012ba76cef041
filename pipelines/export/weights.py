"""Which weights give an export its class probabilities."""

import logging
import os

from regionfeat.data.errors import RegionfeatError, WeightsUnavailableError
from regionfeat.data.exchange.probabilities import Classifier
from regionfeat.data.exchange.writing import Writer
from regionfeat.data.store.reader import Store
from regionfeat.extract.weights.finding import Weights, find_weights

_CURE = "pass --weights with the detector that made its features"

_log = logging.getLogger(__name__)


def choose_weights(store: Store, writer: Writer, given: str | os.PathLike[str] | None) -> Weights | None:
    """Those given, or else the store's own; None if the export is to have no probabilities."""
    if writer.probabilities == "never" and given:
        _log.info("This format holds no class probabilities, so --weights has no effect")
    if writer.probabilities == "never" or (writer.probabilities == "if asked" and not given):
        return None
    if not (source := given or store.manifest.weights):
        lack = f"{store.path} was imported, so it has no classifier to give"
        if writer.probabilities == "needed":
            raise RegionfeatError(f"{lack} the class probabilities that this layout needs; {_CURE}")
        _log.warning("%s this format's classes, which are left out. For them, %s", lack, _CURE)
        return None
    try:
        weights = find_weights(os.fspath(source))
    except WeightsUnavailableError as error:
        if given:
            raise
        raise WeightsUnavailableError(f"class probabilities need the store's weights ({error}); {_CURE}") from error
    if store.manifest.fingerprint.weights_sha256 not in (None, weights.sha256()):
        raise RegionfeatError(f"{weights.source} are not the weights that {store.path} was extracted with; {_CURE}")
    if (width := load_classifier(weights).feature_width) != store.feature_width:
        widths = f"features {width:,} wide, and {store.path} has them {store.feature_width:,} wide"
        raise RegionfeatError(f"{weights.source} classifies {widths}; {_CURE}")
    return weights


def load_classifier(weights: Weights) -> Classifier:
    from regionfeat.extract.weights.classifier import ObjectClassifier  # which loads torch

    return ObjectClassifier(weights)
