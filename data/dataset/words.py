"""The tokenisers: one for questions and labels, one for captions.

The parser is handed their words, so these are the same under every parser setting.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import regex

# A dataset records the version that made its words, and a run goes on reading questions as it was taught to.
TOKENISER = 2

# Unicode's word rules (UAX 29). Scripts with no spaces are not among these letters, and give a word for each character.
_LETTER = r"[\p{WB=ALetter}\p{WB=Hebrew_Letter}\p{WB=Numeric}\p{WB=Extend}\p{WB=ZWJ}]"
_KATAKANA_WORD = r"\p{WB=Katakana}[\p{WB=Katakana}\p{M}]*"
_UNSPACED = r"[\p{Ideographic}\p{Hiragana}\p{Line_Break=Complex_Context}]"

# Clitics stand alone, as GloVe and the parser expect them; numbers keep their inner punctuation.
_WORD = regex.compile(
    rf"""
      {_LETTER}+(?=n't\b) | n't\b | (?<=\w)'(?:s|re|ve|ll|d|m)\b
    | \d+(?:[.,:]\d+)+ | (?<![\w.])\.\d+
    | {_LETTER}+ | {_KATAKANA_WORD}
    | (?=[\p{{L}}\p{{N}}\p{{Sm}}\p{{Sc}}\p{{So}}^%\u2030\#&*@\u2032])\X
    | (?<!-)(?:(?<![\w])-|-(?!\w)|(?<=\d)-(?=\d))(?!-)    # a sign or a minus, and not a hyphen or a dash
    | (?<!\p{{L}}{{2}})/ | /(?!\p{{L}}{{2}})              # as in 1/2 and km/h, and not in and/or
    | !(?==)
    """,
    regex.VERBOSE,
)
_WORD_IN_VERSION_1 = re.compile(r"[^\W_]+(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|[^\W_]+")
_PLAIN_SIGNS = str.maketrans("\u2019\u2010\u2013\u2212", "'---")
# NFKC would make 102 of ten squared, and take a vowel of Thai and of Lao apart.
_FOLDABLE = regex.compile(r"[^\p{No}\u0e33\u0eb3]+")
_INVISIBLE = regex.compile(r"\p{WB=Format}")

# COCO's scorer means to drop brackets, but looks for these names in capitals after lower-casing them. So they count.
_BRACKET_NAMES = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_BRACKETS = {name: bracket for bracket, name in _BRACKET_NAMES.items()}
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"--  ")
_CLITIC = r"n't|'(?:s|re|ve|ll|d|m)"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|mt|ft|ave|blvd|rd|etc|vs|inc|co|corp|ltd|bros|dept|univ|gen|lt|sgt|capt|col|rev|"
    "jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|calif|fla"
)


def _penn_pattern(letter: str, other: str) -> str:
    return rf"""(?ix)
      -[lr][rsc]b- | </?[a-z]+>
    | (?-i:[A-Z]+(?:&[A-Z]+)+)    # AT&T
    | can(?=not\b) | (?:gon|wan)(?=na\b) | got(?=ta\b) | (?:lem|gim)(?=me\b)
    | [a-z]+(?=n't\b) | (?:{_CLITIC})\b
    | '(?:n'|(?:n|em|till?|cause|[2-9]0s)\b) | ol' | y'(?=[a-z])
    | (?:[a-z](?:\.[a-z])+ | {_ABBREVIATIONS})\.(?![a-z]) | no\.(?=\ ?\d)
    | [a-z]\.(?=\s+\S)    # an initial
    | [a-z]+[aeiouy](?!(?:{_CLITIC})\b)'[aeiou][a-z]*    # ma'am
    | [a-z]{letter}*(?:[.!?][a-z]{letter}*)+(?:-{letter}+)*    # with no space, a full stop ends nothing
    | \d+(?:[.,]\d+)+(?:-{letter}+)+    # 2.5-inch
    | [-+]?\d*(?:[.,:]\d+)+ | [-+]\d+
    | (?:[dol]'(?={letter}{{2}}))?{letter}+(?:[-_/](?:[dol]'(?={letter}{{2}}))?{letter}+)*
    | [?!]{{2,}} | \.{{2,}} | -+ | {other}
    """


_PENN_TOKEN = regex.compile(_penn_pattern(_LETTER, rf"{_KATAKANA_WORD} | (?=\S)\X"))
_PENN_TOKEN_IN_VERSION_1 = _penn_pattern(r"[^\W_]", r"\S")
_MARKER = re.compile(r"(?i)</?(?:s|start|end|sos|bos|eos|pad|padding|unk|unknown)>")  # left by other preprocessing
_PUNCTUATION = re.compile(r"""[.-]+|['"`?!,:;]""")
_OTHER_PUNCTUATION = regex.compile(r"(?![\0-\x7f])[\p{Term}\p{Quotation_Mark}\p{Ps}\p{Pe}\u00a1\u00bf]|[\p{C}\p{M}]+")
_SPACE_IN_UNSPACED = regex.compile(
    rf"(?<={_UNSPACED}) (?={_UNSPACED}|\p{{WB=Katakana}})|(?<=\p{{WB=Katakana}}) (?={_UNSPACED})"
)
_NEEDLESS_SPACE = re.compile(rf"(?<=[a-z]) (?=(?:{_CLITIC})(?: |$))|(?<=[(\[{{$]) | (?=[)\]}}%])")
_SPLIT_WORD = re.compile(r"(?<!\S)(gon(?= na)|wan(?= na)|got(?= ta)) (..)(?!\S)")


def tokenise(text: str, version: int = TOKENISER) -> list[str]:
    """Lower-case words and the symbols that carry meaning, without punctuation."""
    if version == 1:
        return _WORD_IN_VERSION_1.findall(unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'"))
    return _WORD.findall(_normalised(text).lower().translate(_PLAIN_SIGNS))


def caption_tokens(text: str, version: int = TOKENISER) -> list[str]:
    """The words that COCO's scorer sees: Penn Treebank tokens in lower case, without punctuation."""
    text = unicodedata.normalize("NFKC", text) if version == 1 else _normalised(text)
    text = _MARKER.sub(" ", text.translate(_PLAIN_MARKS))
    if version == 1 or text.isascii():  # On ASCII the versions agree, and `re` is the faster.
        tokens: Iterable[str] = filter(str.isprintable, re.findall(_PENN_TOKEN_IN_VERSION_1, text))
    else:
        tokens = itertools.filterfalse(_OTHER_PUNCTUATION.fullmatch, _PENN_TOKEN.findall(text))
    return [_BRACKET_NAMES.get(token) or token.lower() for token in tokens if not _PUNCTUATION.fullmatch(token)]


def caption_text(words: Sequence[str]) -> str:
    """Readable text that `caption_tokens` turns back into `words`."""
    # "AT&T" is one token only in capitals.
    spaced = " ".join(word.upper() if "&" in word else _BRACKETS.get(word, word) for word in words)
    joined = _SPLIT_WORD.sub(r"\1\2", _NEEDLESS_SPACE.sub("", _SPACE_IN_UNSPACED.sub("", spaced)))
    return joined if caption_tokens(joined) == list(words) else spaced


def _normalised(text: str) -> str:
    """With one spelling for each letter, whatever its width, ligature or way of taking an accent."""
    if text.isascii():
        return text
    return _FOLDABLE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), _INVISIBLE.sub("", text))
