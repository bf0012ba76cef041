"""A report as a table in text, Markdown, LaTeX or CSV. Loads no torch."""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from regionfeat.data.errors import SettingError
from regionfeat.data.io.spreadsheets import write_csv
from regionfeat.data.manifests.schemas import Facts

FORMATS = ("text", "markdown", "latex", "csv")

Key = tuple[str, ...]  # leads to one score, as ("by_answer_type", "color") does

_MOST_QUESTION_TYPES = 8  # GQA's five fit on a page, and VQA's 65 do not.
_PAPERS_NAMES = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)} | {
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr-D",
    "meteor": "METEOR",
    "spice": "SPICE",
    "exact_accuracy": "exact accuracy",
    "wups_0.9": "WUPS 0.9",
    "wups_0.0": "WUPS 0.0",
}
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[*"}  # which the \\ before them would take for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"}
)


class _Table(NamedTuple):
    cells: list[list[str]]  # the headings first
    names: int  # how many of its first columns hold names rather than numbers
    notes: list[str]


def format_report(report: Facts, format: str = "text") -> str:
    """What `report_runs` returned, as a table in "text", "markdown", "latex" or "csv"."""
    if format not in FORMATS:
        raise SettingError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format == "csv":
        return _csv(report)
    return "\n".join({"text": _text, "markdown": _markdown, "latex": _latex}[format](_table(report))) + "\n"


def _csv(report: Facts) -> str:
    """For programs: every score, with its mean and its deviation apart."""
    rows = report["rows"]
    settings, keys = _setting_names(rows), _score_keys(rows)
    headings = [f"{'.'.join(key)}.{statistic}" for key in keys for statistic in ("mean", "deviation")]
    lines: list[list[Any]] = [["head", *settings, "runs", *headings, "dataset", "examples", "trained_on", "partial"]]
    for row in rows:
        scores = [_rounded(_score(row[statistic], key)) for key in keys for statistic in ("mean", "deviation")]
        measured_on = report["dataset"], report["examples"], row["trained_on"], "; ".join(row.get("partial", ()))
        lines.append([row["head"], *(_setting(row, name) for name in settings), row["runs"], *scores, *measured_on])
    write_csv(text := io.StringIO(), lines)
    return text.getvalue()


def _table(report: Facts) -> _Table:
    rows = report["rows"]
    settings, keys = _setting_names(rows), _score_keys(rows)
    if sum(key[0] == "by_question_type" for key in keys) > _MOST_QUESTION_TYPES:
        keys = [key for key in keys if key[0] != "by_question_type"]
    keys = [key for key in keys if key[0] != "unseen" or key[1:] in (("accuracy",), ("cider",))]
    cells = [["head", *settings, "runs", *map(_heading, keys)]]
    for row in rows:
        scores = [_mean_and_deviation(row, key) for key in keys]
        cells.append([row["head"], *(_setting(row, name) for name in settings), str(row["runs"]), *scores])
    if any(row["trained_on"] != 0 for row in rows):
        counts = ["unknown" if row["trained_on"] is None else f"{row['trained_on']:,}" for row in rows]
        cells = [[*line, count] for line, count in zip(cells, ["trained on", *counts], strict=True)]
    return _Table(
        [list(map(_one_line, line)) for line in cells], 1 + len(settings), list(map(_one_line, _notes(report)))
    )


def _notes(report: Facts) -> Iterator[str]:
    rows = report["rows"]
    unit = "questions" if "accuracy" in rows[0]["mean"] else "images"
    beam = f", with a beam of {report['beam']}" if "beam" in report else ""
    spread = " Mean ± sample standard deviation over seeds." if any(row["deviation"] for row in rows) else ""
    yield f"On the {report['examples']:,} {unit} of {report['dataset']}{beam}.{spread}"
    if all(row["trained_on"] == 0 for row in rows):
        yield "No run was trained on their photos."
    else:
        yield f"Trained on: those {unit} whose photo a run was trained on. A row gives its largest count."
    if report.get("blind"):
        yield "Every run is blind."
    for gap in report.get("partial", ()):
        yield f"Partial: {gap}."


def _setting_names(rows: list[Facts]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["settings"]))


def _setting(row: Facts, name: str) -> str:
    """Empty where the head has no such setting."""
    value = row["settings"].get(name, "")
    return "default" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _score_keys(rows: list[Facts]) -> list[Key]:
    def within(scores: Facts) -> Iterator[Key]:
        for name, value in scores.items():
            yield from ((name, *key) for key in within(value)) if isinstance(value, dict) else [(name,)]

    keys = dict.fromkeys(key for row in rows for key in within(row["mean"]))
    return sorted(keys, key=lambda key: key[0] == "unseen")


def _score(scores: Any, key: Key) -> float | None:
    for name in key:
        scores = (scores or {}).get(name)
    return scores


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 4)


def _heading(key: Key) -> str:
    if key[0] == "unseen":
        return f"unseen {_heading(key[1:])}"
    return key[1] if len(key) > 1 else _PAPERS_NAMES.get(key[0], key[0])


def _mean_and_deviation(row: Facts, key: Key) -> str:
    scores = _score(row["mean"], key), _score(row["deviation"], key)
    return " ± ".join(f"{score:.2f}" for score in scores if score is not None)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _aligned(cells: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [list(map(str.ljust, line, widths)) for line in cells]


def _text(table: _Table) -> list[str]:
    return [*("  ".join(line).rstrip() for line in _aligned(table.cells)), "", *table.notes]


def _markdown(table: _Table) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    headings, *rows = (list(map(escaped, line)) for line in table.cells)
    rule = ["---" if column < table.names else "--:" for column in range(len(headings))]
    return [*(f"| {' | '.join(line)} |" for line in (headings, rule, *rows)), "", *map(escaped, table.notes)]


def _latex(table: _Table) -> list[str]:
    """It needs no package."""
    cells = _aligned([[cell.translate(_LATEX) for cell in line] for line in table.cells])
    headings, *rows = (" & ".join(line) + r" \\" for line in cells)
    columns = "l" * table.names + "r" * (len(cells[0]) - table.names)
    body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", headings, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return [*(f"% {note.translate(_LATEX)}" for note in table.notes), *body]
