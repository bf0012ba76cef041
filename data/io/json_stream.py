"""A JSON file's records one at a time, so that gigabytes of them need no more memory than one."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec

from regionfeat.data.errors import RegionfeatError
from regionfeat.data.io.files import open_text

_READ_CHARACTERS = 1 << 20
_LONGEST_TOKEN = 16  # An error this near the buffer's end may only be where the buffer cuts a value.
_SPACE = re.compile(r"\s*")


class Item(NamedTuple):
    key: str | None  # in the document's object; None if the document is a list
    number: int | None  # from 1, in the list that is the document or the key's value; None if that is no list
    value: Any


def json_items(path: Path) -> Iterator[Item]:
    """The items of a list; or an object's values, with those that are lists taken item by item."""
    with open_text(path) as file:
        stream = _Stream(file, path)
        if stream.peek() == "[":
            yield from stream.items(None)
        else:
            for _ in stream.between("{", "}"):
                if stream.peek() != '"':
                    raise stream.error("Expecting a key in double quotes")
                key = stream.value()
                stream.expect(":")
                yield from stream.items(key) if stream.peek() == "[" else [Item(key, None, stream.value())]
        if stream.peek():
            raise stream.error("Extra data")


class _Stream:
    """The standard library reads each value, and so takes the NaN that data frames leave."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path, self._decode = file, path, json.JSONDecoder().raw_decode
        self._text, self._at, self._lines_before = "", 0, 0

    def peek(self) -> str:
        """The next character that is not a space. Empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, character: str) -> None:
        if self.peek() != character:
            raise self.error(f"Expecting {character!r}")
        self._at += 1

    def between(self, opening: str, closing: str) -> Iterator[int]:
        """Stops before each member of a list or an object, for the caller to read it."""
        self.expect(opening)
        count = 0
        while self.peek() != closing:
            if count:
                self.expect(",")
            yield (count := count + 1)
        self._at += 1

    def items(self, key: str | None) -> Iterator[Item]:
        return (Item(key, number, self.value()) for number in self.between("[", "]"))

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if may_be_cut and self._read_more():
                    continue
                self._at = error.pos
                raise self.error(error.msg) from None
            except RecursionError:
                raise RegionfeatError(f"{self._path} is JSON that is nested too deeply to read") from None
            except ValueError:
                raise RegionfeatError(f"{self._path} holds a number that is too long to read") from None
            if end < len(self._text) - _LONGEST_TOKEN or not self._read_more():
                self._at = end
                return value

    def error(self, problem: str) -> RegionfeatError:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        return RegionfeatError(f"{self._path} is not valid JSON: {problem} on line {line}")

    def _read_more(self) -> bool:
        if more := self._file.read(max(_READ_CHARACTERS, len(self._text) - self._at)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def decode_json(content: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError:  # It is the quicker by far, but takes no NaN.
        return json.loads(content)
