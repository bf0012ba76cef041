"""Predicates as English has them. VRD's are bare verbs, as in "man wear helmet"."""

_TAKE_ING = "wear sleep stand walk hold carry cover touch watch contain eat pull lean fly play rest follow feed kick"
_PARTICIPLES = {
    **{verb: f"{verb}ing" for verb in _TAKE_ING.split()},
    **{verb: f"{verb[:-1]}ing" for verb in ("ride", "use", "drive", "face", "skate")},
    "sit": "sitting",
    "hit": "hitting",
    "park": "parked",
    "attach": "attached",
}
_PHRASES = {
    "park next": "parked next to",
    "in the front of": "in front of",
    "on the top of": "on top of",
    "on the left of": "left of",
    "on the right of": "right of",
    "look": "looking at",
    "talk": "talking on",
}


def in_english(predicate: str) -> str:
    verb, space, rest = predicate.partition(" ")
    return _PHRASES.get(predicate) or _PARTICIPLES.get(verb, verb) + space + rest
