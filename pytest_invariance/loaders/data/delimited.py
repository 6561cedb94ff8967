"""CSV and TSV files."""

from __future__ import annotations

import csv
from collections.abc import Collection

from pytest_invariance.columns import from_series
from pytest_invariance.errors import shown_path
from pytest_invariance.lazy import pd
from pytest_invariance.loaders.data.base import DataFormat, Table
from pytest_invariance.loaders.data.spec import DataSpec
from pytest_invariance.loaders.files import digest_of, existing


class Delimited(DataFormat):
    name = "csv"
    fallback = True

    def accepts(self, spec: DataSpec) -> bool:
        return spec.path is not None

    def read(self, spec: DataSpec, named: Collection[str]) -> Table:
        assert spec.path
        path = existing(spec.path)
        tabs = path.suffix.lower() == ".tsv"
        frame = pd.read_csv(
            path,
            sep=spec.csv.delimiter or ("\t" if tabs else ","),
            quoting=csv.QUOTE_NONE if tabs else csv.QUOTE_MINIMAL,
            decimal=spec.csv.decimal or ".",
            encoding=spec.csv.encoding,
            skiprows=spec.csv.skip_rows,
            names=spec.csv.names,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
        )
        return Table(shown_path(path), {name: from_series(frame[name]) for name in frame}, digest_of(path), path.parent)
