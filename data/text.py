"""The tokenisers: one for questions and labels, one for captions.

The parser is handed their words, so these are the same under every parser setting.
"""

import re
import unicodedata
from collections.abc import Sequence

# Clitics stand alone, as GloVe and the parser expect them; numbers keep their inner punctuation.
_WORD = re.compile(r"[^\W_]+(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|[^\W_]+")

# COCO's scorer means to drop brackets, but looks for these names in capitals after lower-casing them. So they count.
_BRACKET_NAMES = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_BRACKETS = {name: bracket for bracket, name in _BRACKET_NAMES.items()}
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"--  ")
_CLITIC = r"n't|'(?:s|re|ve|ll|d|m)"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|mt|ft|ave|blvd|rd|etc|vs|inc|co|corp|ltd|bros|dept|univ|gen|lt|sgt|capt|col|rev|"
    "jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|calif|fla"
)
_PENN_TOKEN = re.compile(
    rf"""
      -[lr][rsc]b- | </?[a-z]+>
    | (?-i:[A-Z]+(?:&[A-Z]+)+)                                     # AT&T
    | can(?=not\b) | (?:gon|wan)(?=na\b) | got(?=ta\b) | (?:lem|gim)(?=me\b)
    | [a-z]+(?=n't\b) | (?:{_CLITIC})\b
    | '(?:n'|(?:n|em|till?|cause|[2-9]0s)\b) | ol' | y'(?=[a-z])
    | (?:[a-z](?:\.[a-z])+ | {_ABBREVIATIONS})\.(?![a-z]) | no\.(?=\ ?\d)
    | [a-z]\.(?=\s+\S)                                             # an initial
    | [a-z]+[aeiouy](?!(?:{_CLITIC})\b)'[aeiou][a-z]*              # ma'am
    | [a-z][^\W_]*(?:[.!?][a-z][^\W_]*)+(?:-[^\W_]+)*              # with no space, a full stop ends nothing
    | \d+(?:[.,]\d+)+(?:-[^\W_]+)+                                 # 2.5-inch
    | [-+]?\d*(?:[.,:]\d+)+ | [-+]\d+
    | (?:[dol]'(?=[^\W_]{{2}}))?[^\W_]+(?:[-_/](?:[dol]'(?=[^\W_]{{2}}))?[^\W_]+)*
    | [?!]{{2,}} | \.{{2,}} | -+ | \S
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MARKER = re.compile(r"(?i)</?(?:s|start|end|sos|bos|eos|pad|padding|unk|unknown)>")  # left by other preprocessing
_PUNCTUATION = re.compile(r"""[.-]+|['"`?!,:;]""")
_NEEDLESS_SPACE = re.compile(rf"(?<=[a-z]) (?=(?:{_CLITIC})(?: |$))|(?<=[(\[{{$]) | (?=[)\]}}%])")
_SPLIT_WORD = re.compile(r"(?<!\S)(gon(?= na)|wan(?= na)|got(?= ta)) (..)(?!\S)")


def tokenise(text: str) -> list[str]:
    """Lower-case words, without punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def caption_tokens(text: str) -> list[str]:
    """The words that COCO's scorer sees: Penn Treebank tokens in lower case, without punctuation."""
    tokens = _PENN_TOKEN.findall(_MARKER.sub(" ", unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)))
    words = (token for token in tokens if token.isprintable() and not _PUNCTUATION.fullmatch(token))
    return [_BRACKET_NAMES.get(word) or word.lower() for word in words]


def caption_text(words: Sequence[str]) -> str:
    """Readable text that `caption_tokens` turns back into `words`."""
    # "AT&T" is one token only in capitals.
    spaced = " ".join(word.upper() if "&" in word else _BRACKETS.get(word, word) for word in words)
    joined = _SPLIT_WORD.sub(r"\1\2", _NEEDLESS_SPACE.sub("", spaced))
    return joined if caption_tokens(joined) == list(words) else spaced
