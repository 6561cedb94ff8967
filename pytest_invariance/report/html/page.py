"""Renders a page: one offline file with no script, in which users' text is only ever text."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from pytest_invariance._support.wording import listed, plural, shortened
from pytest_invariance.report import changes, figures, overview
from pytest_invariance.report.failure import remarks
from pytest_invariance.report.html import results
from pytest_invariance.report.html.rows import Media, row_view
from pytest_invariance.results.report import Report

if TYPE_CHECKING:
    from jinja2 import Environment

_LONGEST_TEXT = 6_000


def render_page(template: str, **context: Any) -> str:
    """`template` lies in templates/, extends base.html, and fills its blocks `title`, `header` and `main`.

    The page's policy forbids `style` attributes, so draw with SVG attributes and the classes of style.css.
    """
    return _environment().get_template(template).render(context)


def _as_text(value: object) -> object:
    """Escaping stops markup. This shows control characters too, and bounds any one text."""
    if type(value) is not str:
        return value
    return "\n".join(map(figures.printable, shortened(value, _LONGEST_TEXT).split("\n")))


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = (resources.files(__package__) / "templates" / "style.css").read_text(encoding="utf-8")
    environment.globals.update(
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        figures=figures,
        listed=listed,
        plural=plural,
        shortened=shortened,
    )
    return environment


def as_html(report: Report) -> str:
    return render_page(
        "report.html",
        report=report,
        checks=overview.worst_first(report.checks),
        name_of=overview.naming(report),
        overview=overview,
        changes=changes,
        results=results,
        remarks=remarks,
        row_view=row_view,
        media=Media(),
    )
