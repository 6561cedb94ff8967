"""A comparison as text: the figures first, and the verdicts last, where the eye lands."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_invariance.report.compare import words
from pytest_invariance.report.figures import printable
from pytest_invariance.report.lines import aligned
from pytest_invariance.results.comparison import Arm, Comparison, Measure


def comparison_text(comparison: Comparison) -> str:
    control = comparison.arms[0].name
    sections = [
        [f"{comparison.contract}: mean ± standard deviation over seeds, and difference from {control} (95% interval)"],
        *([title, *(line for each in own for line in _measure(each))] for title, own in words.by_question(comparison)),
        list(_losses(comparison)),
        *(list(_verdict(arm)) for arm in comparison.arms),
        [f"Note: {notice}" for notice in comparison.notices],
    ]
    return "\n\n".join("\n".join(map(printable, section)) for section in sections if section)


def _measure(measure: Measure) -> list[str]:
    rows = [
        [
            cell.arm,
            words.spread_text(cell.spread, measure.percent),
            words.contrast_text(cell, measure.percent),
            cell.contrast.direction if cell.contrast else "",
            words.standing_text(cell),
        ]
        for cell in measure.cells
    ]
    return [f"  {measure.check}: {words.measure_text(measure)}", *aligned(rows, "    ")]


def _losses(comparison: Comparison) -> Iterator[str]:
    if any(arm.losses for arm in comparison.arms):
        names = ["train", "validation"]
        rows = [[arm.name, *(words.spread_text(arm.losses.get(name)) for name in names)] for arm in comparison.arms]
        yield from aligned([["Loss", *names], *([f"    {name}", *rest] for name, *rest in rows)])


def _verdict(arm: Arm) -> Iterator[str]:
    yield f"{arm.name}: {words.VERDICTS[arm.verdict]}   ({words.seeds_text(arm)})"
    yield from aligned([[words.QUESTIONS[each.question], each.answer, each.because] for each in arm.findings], "    ")
