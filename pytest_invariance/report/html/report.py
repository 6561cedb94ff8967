"""The HTML report. Its words and layout are in templates/."""

from __future__ import annotations

from pytest_invariance.report import overview
from pytest_invariance.report.failure import remarks
from pytest_invariance.report.html import results
from pytest_invariance.report.html.page import render_page
from pytest_invariance.report.html.rows import Media, row_view
from pytest_invariance.results.report import Report


def as_html(report: Report) -> str:
    return render_page(
        "report.html",
        report=report,
        checks=overview.worst_first(report.checks),
        name_of=overview.naming(report),
        overview=overview,
        results=results,
        remarks=remarks,
        row_view=row_view,
        media=Media(),
    )
