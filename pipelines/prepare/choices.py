"""The choices of `prepare`. Loads little, so that `--help` can show them."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from regionfeat.data.manifests.schemas import Match, Numbering
from regionfeat.data.setting_types import CheckedSettings, option
from regionfeat.graphs.defaults import PARSER


@dataclass(frozen=True)
class PreparationSettings(CheckedSettings):
    parser: str = option(PARSER, "A spaCy model; none only tokenises.", "NAME|none")
    walks: Annotated[int, Meta(ge=1, le=1000)] = option(32, "Hyperedges per graph.")
    walk_length: Annotated[int, Meta(ge=1, le=100)] = option(3, "The most nodes in a hyperedge.")
    images: str = option("", "Look only among image ids that start with this.", "PREFIX")
    match: Match | None = option(
        None, "When two answers are one.  [default: vqa, but exact for a table of fewer than ten answers]"
    )
    numbers: Numbering | None = option(None, "Whose numbers the store's ids are.  [default: as its files' names say]")
    partial: bool = option(False, "Go on with a store that is not finished.")
