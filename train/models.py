"""Every head and captioner, by the name that `--head` takes."""

from typing import Any

from regionfeat.data.errors import SettingError
from regionfeat.train.captioning.base import Captioner
from regionfeat.train.captioning.semantic import SemanticAttention
from regionfeat.train.captioning.show_attend_tell import ShowAttendTell
from regionfeat.train.captioning.topdown import TopDownCaptioner
from regionfeat.train.heads import HEADS

CAPTIONERS: dict[str, type[Captioner[Any]]] = {
    "topdown-caption": TopDownCaptioner,
    "show-attend-tell": ShowAttendTell,
    "semantic-attention": SemanticAttention,
}


def model_class(name: str) -> Any:
    """A subclass of `Head` or of `Captioner`."""
    models = {**HEADS, **CAPTIONERS}
    if name not in models:
        raise SettingError(f"there is no head {name!r}; choose from {', '.join(models)}")
    return models[name]
