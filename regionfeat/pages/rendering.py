"""From a template to one file, whose policy admits its own style and script and nothing else."""

import base64
import hashlib
from collections import Counter
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from regionfeat.data.io.files import replacing
from regionfeat.pages.drawing.shapes import shortened


class Page(NamedTuple):
    """`kind` names the template, which is given `content`."""

    kind: str
    title: str
    facts: dict[str, object]  # those that are None are left out
    content: dict[str, Any]


def render(page: Page, out: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("regionfeat.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: round(value, 2) if isinstance(value, float) else value,
    )
    templates.filters.update(
        percent=lambda share: f"{share:.1%}",
        number=lambda count: f"{count:,}",
        tally=lambda items: Counter(items).most_common(),
        shortened=shortened,
        shareable=_shareable,
    )
    style, script = (
        files("regionfeat.pages").joinpath("templates", name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    html = templates.get_template(f"{page.kind}.html").render(
        page=page, policy=policy, style=Markup(style), script=Markup(script), **page.content
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as temporary:
        temporary.write_text(html, encoding="utf-8", errors="replace")  # a file's name need not be Unicode


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _shareable(name: str) -> str:
    """An id from a list of paths may be absolute, and would tell a stranger about the user's machine."""
    return f"\N{HORIZONTAL ELLIPSIS}/{PurePosixPath(name).name}" if name.startswith("/") else name
