"""The heads, by the names that `--head` takes."""

from regionfeat.data.errors import SettingError
from regionfeat.train.heads.base import Head
from regionfeat.train.heads.coattention import AlternatingCoAttention, CoAttention
from regionfeat.train.heads.han import Han
from regionfeat.train.heads.topdown import TopDown
from regionfeat.train.heads.topdown_relu import TopDownRelu

HEADS: dict[str, type[Head]] = {
    "topdown": TopDown,
    "topdown-relu": TopDownRelu,
    "coattention": CoAttention,
    "coattention-alternating": AlternatingCoAttention,
    "han": Han,
}


def head_class(name: str) -> type[Head]:
    if name not in HEADS:
        raise SettingError(f"there is no head {name!r}; choose from {', '.join(HEADS)}")
    return HEADS[name]
