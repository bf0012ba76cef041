"""A group of settings is declared once, as a dataclass. Options, `--set`, TOML and keywords all come from it."""

import copy
import dataclasses
import os
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, NamedTuple, Self, get_args, get_type_hints

import msgspec
from msgspec import Meta, inspect

from regionfeat.data.errors import SettingError

Count = Annotated[int, Meta(ge=1, le=10**9)]
CountOrZero = Annotated[int, Meta(ge=0, le=10**9)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Magnitude = Annotated[float, Meta(ge=0, lt=1e38)]  # as much as float32 holds


def option(default: Any, help: str, metavar: str | None = None) -> Any:
    """A setting that has an option of its own on the command line."""
    return dataclasses.field(default=default, metadata={"help": help, "metavar": metavar})


class SettingType(NamedTuple):
    hint: Any
    kind: type  # of its values: bool, int, float, str, or object for any other
    choices: tuple[Any, ...]
    optional: bool
    expected: str  # in words

    def checked(self, name: str, given: object) -> Any:
        """Text is read as the setting's type."""
        if self.kind is object:  # such as a tuple, in a user's own head
            return self._converted(name, given)
        if self.kind is int and isinstance(given, float) and given.is_integer():
            given = int(given)
        is_free_text = self.kind is str and not self.choices
        text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
        word = text.strip().lower()
        if self.optional and (given is None or (word in ("none", "auto") and not is_free_text)):
            return None
        try:
            if self.kind is bool:
                return msgspec.convert(word, bool, strict=False)
            return msgspec.convert(text if is_free_text else self.kind(word), self.hint)
        except ValueError:
            raise SettingError(f"{name} must be {self.expected}, not {reprlib.repr(given)}") from None

    def _converted(self, name: str, given: object) -> Any:
        """A manifest holds a tuple as a list, and `--set` gives it as 16,16."""
        is_listed = isinstance(given, str) and "," in given
        items = [item.strip() for item in str(given).strip("()[], ").split(",")]
        for candidate in [items] if is_listed else [given, items]:
            with suppress(msgspec.ValidationError):
                return msgspec.convert(candidate, self.hint, strict=False)
        raise SettingError(f"{name} must be {self.hint}, not {reprlib.repr(given)}")


@dataclasses.dataclass(frozen=True)
class CheckedSettings:
    """Each field is converted to its type and held to its bounds. None, where it is no value, is the default."""

    def __post_init__(self) -> None:
        for name, setting in setting_types(type(self)).items():
            given = getattr(self, name)
            if given is None and not setting.optional:
                given = getattr(type(self), name, None)
            object.__setattr__(self, name, setting.checked(name, given))

    def overridden(self, overrides: Mapping[str, object]) -> Self:
        changes: dict[str, Any] = {key.strip().replace("-", "_"): value for key, value in overrides.items()}
        known = setting_types(type(self))
        if unknown := [name for name in changes if name not in known]:
            raise SettingError(f"there is no setting {unknown[0]!r}. Choose from: {', '.join(sorted(known))}")
        return dataclasses.replace(self, **changes)

    def restored(self, recorded: Mapping[str, object]) -> Self:
        """With a manifest's values, which were checked when they were given, perhaps against wider bounds."""
        vars(settings := copy.copy(self)).update(recorded)
        for name, setting in setting_types(type(self)).items():
            if setting.kind is object:
                vars(settings)[name] = setting.checked(name, getattr(settings, name))
        return settings


def setting_types(group: type[CheckedSettings]) -> dict[str, SettingType]:
    hints = get_type_hints(group, include_extras=True)
    return {field.name: _setting_type(hints[field.name]) for field in dataclasses.fields(group)}


@cache
def _setting_type(hint: Any) -> SettingType:
    info = inspect.type_info(hint)
    optional = False
    if isinstance(info, inspect.UnionType) and info.types[1:] == (inspect.NoneType(),):
        info, optional = info.types[0], True
    if isinstance(info, inspect.LiteralType):
        choices = get_args(get_args(hint)[0] if optional else hint)  # as declared, where msgspec's are sorted
        return SettingType(hint, type(choices[0]), choices, optional, " or ".join(map(str, choices)))
    if isinstance(info, inspect.IntType):
        return SettingType(hint, int, (), optional, f"a whole number{_bounds(info)}")
    if isinstance(info, inspect.FloatType):
        return SettingType(hint, float, (), optional, f"a number{_bounds(info)}")
    if isinstance(info, inspect.BoolType):
        return SettingType(hint, bool, (), optional, "true or false")
    return SettingType(hint, str if isinstance(info, inspect.StrType) else object, (), optional, "text")


def _bounds(info: inspect.IntType | inspect.FloatType) -> str:
    limits = {"at least": info.ge, "at most": info.le, "under": info.lt}
    stated = " and ".join(f"{words} {limit:,}" for words, limit in limits.items() if limit is not None)
    return f", {stated}" if stated else ""
