"""The one tokeniser. The parser is handed its words, so they are the same under every parser setting."""

import re
import unicodedata

# Clitics stand alone, as GloVe and the parser expect them; numbers keep their inner punctuation.
_WORD = re.compile(r"[^\W_]+(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+|[^\W_]+")


def tokenise(text: str) -> list[str]:
    """Lower-case words, without punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
