"""The answering heads, by the names that `--head` takes."""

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
