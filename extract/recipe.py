"""Everything that decides an image's regions, and the fingerprint that stands for it. Loads no torch."""

from dataclasses import dataclass

from msgspec.structs import replace

from regionfeat.data.errors import SettingError
from regionfeat.data.io.files import digest
from regionfeat.data.manifests.fingerprint import GIVEN_BOXES, Fingerprint
from regionfeat.extract.settings import ExtractionSettings, SelectionRule, longest_side
from regionfeat.extract.weights.finding import Weights, find_weights


@dataclass(frozen=True)
class Recipe:
    """Settings with their weights found. Small, so that it can be sent to workers."""

    settings: ExtractionSettings
    weights: Weights
    rule: SelectionRule

    @classmethod
    def from_settings(cls, settings: ExtractionSettings) -> "Recipe":
        weights = find_weights(settings.weights)
        family = weights.family
        rule = SelectionRule(*settings.region_limits(), nms_iou=family.nms_iou)
        family.check(settings)
        if not settings.grid and rule.fewest > family.candidates:
            raise SettingError(f"this detector proposes {family.candidates} regions, so it cannot give {rule.fewest}")
        if settings.engine == "detectron2" and not family.has_engines:
            raise SettingError("the detectron2 engine runs only the Visual Genome network; leave out --engine")
        recipe = cls(settings, weights, rule)
        if settings.fast and not recipe.takes_shortcuts:
            raise SettingError(
                "--fast is for the Visual Genome network's regions or boxes, on the tuned engine with --precision auto"
            )
        return recipe

    @property
    def size(self) -> int:
        return self.settings.size or (self.weights.architecture or self.weights.family).size

    @property
    def takes_shortcuts(self) -> bool:
        """Whether anything may be rounded or screened."""
        tuned = self.settings.engine == "tuned" and self.weights.family.has_engines
        return tuned and self.settings.precision == "auto" and not self.settings.grid

    def fingerprint(self) -> Fingerprint:
        """Engine, device and precision are left out: they change results only within the parity tolerance."""
        network = Fingerprint(
            detector=self.weights.family.name,
            weights_sha256=self.weights.sha256(),
            labels=digest(self.weights.labels),
            preprocessing=self.weights.family.preprocessing,
            size=self.size,
            longest_side=longest_side(self.size),
            fast=self.settings.fast,
        )
        if side := self.settings.grid:
            return replace(network, regions=f"a grid of {side}x{side}", grid=side)
        if self.settings.given_boxes:
            return replace(network, regions=GIVEN_BOXES)
        rule = self.rule
        regions = f"{rule.fewest}-{rule.most}" if rule.fewest < rule.most else str(rule.most)
        return replace(network, regions=regions, confidence=rule.threshold, nms_iou=rule.nms_iou)
