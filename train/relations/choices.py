"""The choices of `train-relations`. Loads no torch, so that `--help` can show them."""

from dataclasses import dataclass

from regionfeat.data.setting_types import CheckedSettings, Count, Seed, option
from regionfeat.graphs.defaults import PARSER

_RELATIONS_SHOWN = 500_000  # in all epochs together, by default
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 60


@dataclass(frozen=True)
class RelationSettings(CheckedSettings):
    images: str = option("", "Look only among the store's ids that start with this.", "PREFIX")
    vectors: str | None = option(
        None, f"A GloVe text file or a spaCy model.  [default: {PARSER}, if it is installed]", "FILE|NAME|none"
    )
    predicates: Count = option(100, "How many of the commonest to learn.")
    epochs: Count | None = option(None, "[default: 3 to 60, more for fewer relations]")
    seed: Seed = option(0, "Decides the first weights, the order and the held-out images.")
    partial: bool = option(False, "Go on with a store that is not finished.")

    def epochs_for(self, relations: int) -> int:
        return self.epochs or min(max(round(_RELATIONS_SHOWN / relations), _FEWEST_EPOCHS), _MOST_EPOCHS)
