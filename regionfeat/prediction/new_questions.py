"""Checking and parsing new questions as a run's training questions were."""

from typing import TYPE_CHECKING

from regionfeat.data.annotations.records import LONGEST_TEXT
from regionfeat.data.dataset.words import tokenise
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.graphs.parsing import Parser

if TYPE_CHECKING:
    from regionfeat.train.run import Run


def require_words(question: str) -> None:
    if len(question) > LONGEST_TEXT:
        raise SettingError(f"the question has {len(question):,} characters; shorten it to {LONGEST_TEXT:,}")
    if not tokenise(question):
        raise SettingError('the question has no words; ask one such as "What is on the table?"')


def parser_of(run: "Run", given: str | None) -> Parser:
    recorded = str(run.manifest.preparation.parser)
    needs = f"{run.path} needs the spaCy model {recorded}"
    cure = "Install that version, or pass its folder as --parser"
    try:
        parser = Parser(given or recorded.rpartition("-")[0])
    except RegionfeatError as error:
        raise RegionfeatError(f"{needs}, which cannot be loaded. {cure}") from error
    if parser.name != recorded:
        raise RegionfeatError(f"{needs}, not {parser.name}. {cure}")
    return parser
