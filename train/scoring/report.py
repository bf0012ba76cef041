"""`report`: each head's scores under each setting, over its seeds."""

import os
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, stdev
from typing import Any

import torch

from regionfeat.data.dataset.reader import Dataset
from regionfeat.data.errors import RegionfeatError, SettingError
from regionfeat.data.io.locations import Paths, as_paths
from regionfeat.data.manifests.schemas import Facts, partial_fact
from regionfeat.train.run import Run
from regionfeat.train.scoring.evaluate import evaluate_run
from regionfeat.train.scoring.variants import Variant, variants_of
from regionfeat.train.settings import HeadChoices


def report_runs(runs: Paths, dataset: str | os.PathLike[str], *, head: HeadChoices = None, **options: Any) -> Facts:
    """Score each run by itself. Returns `rows`, in which runs that differ only in their seed are one.

    A row has its `head`, the `settings` that tell it from the others, how many `runs` it has, and the `mean` and the
    sample `deviation` of their scores. `format_report` makes a table of the result.

    Args:
        runs: of any heads that suit the dataset.
        dataset: the questions or captions, with their answers.
        head: the code of runs of your own heads, as for `train_head`; or several.
        options: `wups`, `beam`, `java` and `device`, as for `evaluate_run`.
    """
    data = Dataset(dataset)
    if not data.has_answers():
        raise RegionfeatError(f"{data.path} has nothing to score against; `regionfeat evaluate` writes its predictions")
    variants = variants_of(_suitable(runs, data, head))
    if not variants:
        raise SettingError("name at least one run")
    scores = [[evaluate_run(run, dataset, head=head, **options) for run in one.runs.values()] for one in variants]
    everyone = [facts for own in scores for facts in own]
    if any(facts["trained_on"] for facts in everyone):
        for facts in everyone:
            if facts["trained_on"] == 0:  # It belongs in the same column as the others' unseen scores.
                facts["unseen"] = dict(facts)
    # Whatever holds for every run is said once.
    shared: Facts = {
        name: everyone[0][name]
        for name in ("examples", "match", "beam", "blind")
        if name in everyone[0] and all(facts[name] == everyone[0][name] for facts in everyone)
    }
    gaps = partial_fact(gap for facts in everyone for gap in facts.get("partial", ()))
    return {"dataset": data.path.resolve().name, **shared, **gaps, "rows": list(map(_row, variants, scores))}


def _suitable(runs: Paths, dataset: Dataset, head: HeadChoices) -> Iterator[Run]:
    """So that the last run is refused before the first is scored."""
    for path in as_paths(runs):
        run = Run(path, torch.device("cpu"), head)
        run.require_suitable(dataset)
        yield run


def _row(variant: Variant, scores: list[Facts]) -> Facts:
    seen = [facts["trained_on"] for facts in scores]
    return {
        "head": variant.head,
        "settings": variant.settings,
        "runs": len(scores),
        "seeds": list(variant.runs),
        "paths": list(map(str, variant.runs.values())),
        "trained_on": None if None in seen else max(seen),
        **partial_fact(gap for facts in scores for gap in facts.get("partial", ())),
        "mean": _over_runs(fmean, scores),
        "deviation": _over_runs(stdev, scores) if len(scores) > 1 else None,
    }


def _over_runs(statistic: Callable[[list[float]], float], scores: Sequence[Facts]) -> Facts:
    """Of each score that all the runs have. Counts are integers, and are left out."""
    found: Facts = {}
    for name, first in scores[0].items():
        values = [facts[name] for facts in scores if name in facts]
        if len(values) < len(scores):
            continue
        if isinstance(first, float):
            found[name] = statistic(values)
        elif isinstance(first, dict) and (inner := _over_runs(statistic, values)):
            found[name] = inner
    return found
