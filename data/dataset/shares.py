"""Dividing images into named parts, such that an image's part depends on its id alone."""

import bisect
import hashlib
import itertools
import math
from collections.abc import Mapping

from regionfeat.data.annotations.records import same_split
from regionfeat.data.errors import SettingError


class Share:
    """The part called `name`, of shares such as "train=0.8,val=0.1,test=0.1". Their order does not matter."""

    def __init__(self, shares: str | Mapping[str, float], name: str | None) -> None:
        try:
            pairs = [pair.split("=") for pair in shares.split(",")] if isinstance(shares, str) else [*shares.items()]
            sizes = dict(sorted((str(part).strip().lower(), float(size)) for part, size in pairs))
        except ValueError:
            sizes = {}
        if (
            not sizes
            or len(sizes) < len(pairs)
            or min(sizes.values()) <= 0
            or not math.isclose(sum(sizes.values()), 1, abs_tol=0.011)
        ):
            raise SettingError(
                f"--shares must name parts that add up to 1, as train=0.8,val=0.1,test=0.1, not {shares}"
            )
        chosen = [part for part in sizes if part == str(name).lower()] or [p for p in sizes if same_split(p, str(name))]
        if not chosen:
            raise SettingError(f"with --shares, --split takes one of its parts: {', '.join(sizes)}")
        self.name, self._number = chosen[0], list(sizes).index(chosen[0])
        self._ends = [end / sum(sizes.values()) for end in itertools.accumulate(sizes.values())][:-1]

    def holds(self, image_id: str) -> bool:
        place = int.from_bytes(hashlib.sha256(f"shares:{image_id}".encode()).digest()[:6]) / 2**48
        return bisect.bisect(self._ends, place) == self._number
