"""The heads, by the names that `--head` takes."""

from regionfeat.data.errors import SettingError
from regionfeat.train.heads.base import Head
from regionfeat.train.heads.topdown import TopDown

HEADS: dict[str, type[Head]] = {
    "topdown": TopDown,
}


def head_class(name: str) -> type[Head]:
    if name not in HEADS:
        raise SettingError(f"there is no head {name!r}; choose from {', '.join(HEADS)}")
    return HEADS[name]
