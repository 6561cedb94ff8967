"""Reads a check's limits."""

from __future__ import annotations

from typing import Any, get_args

from pytest_invariance._support.wording import unknown
from pytest_invariance.contract.contract import Limit
from pytest_invariance.contract.overrides import mapping
from pytest_invariance.errors import ContractError, SourceLine
from pytest_invariance.metrics.base import MetricInfo, Rate
from pytest_invariance.registry import Registry
from pytest_invariance.results.verdict import Rule
from pytest_invariance.schema.fields import Percent, as_number, as_number_or_percent, as_share
from pytest_invariance.schema.yaml import place_of


def read_limits(check: dict[Any, Any], registry: Registry, place: SourceLine | None) -> tuple[Limit, ...]:
    """In the order that they were written, since examples are chosen by the first that breaks."""
    limits = []
    for rule in (key for key in check if key in get_args(Rule)):
        for name, value in mapping(check[rule], rule, place_of(check, rule)).items():
            here = place_of(check, rule, name) or place
            if name not in registry.metrics:
                comma = " A decimal mark is a point, not a comma." if str(name)[:1].isdigit() else ""
                raise ContractError(unknown("metric", name, sorted(registry.metrics)) + comma, here)
            try:
                limits.append(Limit(rule, registry.metrics[name], _value(rule, registry.metrics[name], value), here))
            except ValueError as error:
                raise ContractError(f"{rule}.{name}: {error}", here) from None
    if not limits:
        raise ContractError("a check needs a limit under `max` or `min`, such as max: {flip_rate: 1%}.", place)
    if not any(map(_can_break, limits)):
        first = limits[0]
        raise ContractError(
            f"{first.metric.name} can never be past {first.value:g}, so this check could not fail. Set a real limit.",
            first.place,
        )
    _refuse_crossed(limits)
    if not check.keys() & {"nuisance", "signal"}:
        _refuse_upside_down(limits)
    return (*limits, *_mirrored(limits))


def _mirrored(limits: list[Limit]) -> list[Limit]:
    """Whoever writes `max: {bias: 0.1}` does not mean to let -5 through."""
    with_min = {limit.metric for limit in limits if limit.rule == "min"}
    alone = (limit for limit in limits if limit.rule == "max" and limit.metric not in with_min and limit.value >= 0)
    return [limit._replace(rule="min", value=-limit.value) for limit in alone if limit.metric.better == "zero"]


def _value(rule: Rule, metric: type[MetricInfo], value: Any) -> float:
    number = {"share": as_share, "number": as_number}.get(metric.unit, as_number_or_percent)(value)
    if rule != "min" and issubclass(metric, Rate) and value == 1:
        raise ValueError("1 means 100%, which can never be broken. Did you mean 1%?")
    implausible = 2 if rule in ("max", "min") else 1
    if metric.unit == "ratio" and number >= implausible and not isinstance(number, Percent):
        raise ValueError(f"{value} means {100 * number:g}%. Did you mean {value}%? If not, write {100 * number:g}%.")
    if number > metric.span[1]:
        raise ValueError(f"it is never above {metric.span[1]:g}, so {value} limits nothing. Write a smaller one.")
    if number < 0 and (rule not in ("max", "min") or metric.span[0] >= 0):
        raise ValueError(f"should be 0 or more, not {value}.")
    return number


def _can_break(limit: Limit) -> bool:
    low, high = limit.metric.span
    return {"max": limit.value < high, "min": limit.value > low}.get(limit.rule, limit.value < high - low)


def _refuse_upside_down(limits: list[Limit]) -> None:
    """Under a transform a ceiling can be the claim, as in "without the signal it must fail". Alone it is a mistake."""
    with_min = {limit.metric for limit in limits if limit.rule == "min"}
    for rule, metric, _, place in limits:
        if rule == "max" and metric.better == "higher" and metric.unit == "share" and metric not in with_min:
            raise ContractError(
                f"a higher {metric.name} is better, so under `max` the worst model would pass. Write `min`. "
                "If you do mean a ceiling, give it a `min` too, which may be 0.",
                place,
            )


def _refuse_crossed(limits: list[Limit]) -> None:
    highest = {limit.metric: limit.value for limit in limits if limit.rule == "max"}
    for rule, metric, value, place in limits:
        if rule == "min" and value > highest.get(metric, value):
            raise ContractError(f"the min of {metric.name} is above its max, so nothing could pass.", place)
