"""Data that the contract itself holds."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections.abc import Collection

from pytest_invariance.columns import from_series, objects
from pytest_invariance.errors import InvarianceError, unknown
from pytest_invariance.lazy import pd
from pytest_invariance.loaders.data.base import DataFormat, Table
from pytest_invariance.loaders.data.spec import DataSpec

MOST_TEMPLATE_ROWS = 1_000_000
_SLOT = re.compile(r"\{(\w+)\}")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Rows(DataFormat):
    name = "rows"

    def accepts(self, spec: DataSpec) -> bool:
        return spec.rows is not None

    def read(self, spec: DataSpec, named: Collection[str]) -> Table:
        frame = pd.DataFrame(spec.rows)
        return Table("data.rows", {name: from_series(frame[name]) for name in frame}, _digest(spec.rows))


class Template(DataFormat):
    name = "template"

    def accepts(self, spec: DataSpec) -> bool:
        return spec.template is not None

    def read(self, spec: DataSpec, named: Collection[str]) -> Table:
        template = spec.template or ""
        for slot in set(_SLOT.findall(template)) - spec.fill.keys():
            raise InvarianceError(f"data.template: {unknown('slot', slot, spec.fill)}")
        if math.prod(map(len, spec.fill.values())) > MOST_TEMPLATE_ROWS:
            raise InvarianceError(f"data.template makes more than {MOST_TEMPLATE_ROWS:,} rows. Shorten its `fill`.")
        fills = [dict(zip(spec.fill, words, strict=True)) for words in itertools.product(*spec.fill.values())]
        columns = {slot: objects(fill[slot] for fill in fills) for slot in spec.fill}
        name = spec.input or "text"
        columns[name] = objects(_SLOT.sub(lambda slot, fill=fill: fill[slot[1]], template) for fill in fills)  # type: ignore[misc]
        return Table("data.template", columns, _digest(template, spec.fill), input=name)
