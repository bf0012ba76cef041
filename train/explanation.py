"""A head's answer to one question, and where it looked. Loads no torch."""

from typing import NamedTuple


class Candidate(NamedTuple):
    answer: str
    probability: float


class Attention(NamedTuple):
    """Each list sums to 1, and is empty where the head has no such attention."""

    regions: list[float]  # by row
    words: list[float]
    question_hyperedges: list[float]
    scene_hyperedges: list[float]


class Explanation(NamedTuple):
    candidates: list[Candidate]  # the most probable answers, best first
    attention: Attention
    known: list[bool]  # for each word that the head read, whether it is in the run's vocabulary

    @property
    def answer(self) -> str:
        return self.candidates[0].answer
