"""The choices of `train-relations`. Loads no torch, so that `--help` can show them."""

from dataclasses import dataclass

from regionfeat.data.errors import SettingError

NO_VECTORS = "none"
GEOMETRIC = "geometric"  # in place of a run, for `extract --relations`

_RELATIONS_SHOWN = 500_000  # in all epochs together, by default
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 60
_LARGEST_COUNT = 10**6


@dataclass(frozen=True)
class RelationSettings:
    epochs: int | None = None
    seed: int = 0
    predicates: int = 100

    def __post_init__(self) -> None:
        for name, value in (("epochs", self.epochs), ("predicates", self.predicates)):
            if value is not None and not 1 <= value <= _LARGEST_COUNT:
                raise SettingError(f"{name} must be 1 or more, and at most {_LARGEST_COUNT:,}, not {value}")
        if not 0 <= self.seed < 2**63:
            raise SettingError(f"the seed must be a whole number from 0 to 2**63 - 1, not {self.seed}")

    def epochs_for(self, relations: int) -> int:
        return self.epochs or min(max(round(_RELATIONS_SHOWN / relations), _FEWEST_EPOCHS), _MOST_EPOCHS)
