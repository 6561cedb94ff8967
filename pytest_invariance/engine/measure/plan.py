"""A check bound to its data: the rows, slices, labels and random draws."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from pytest_invariance._support.lazy import Array
from pytest_invariance._support.seeding import key_of
from pytest_invariance.contract.contract import Check
from pytest_invariance.data.dataset import Batch
from pytest_invariance.engine.measure.slices import partitions
from pytest_invariance.engine.session import ContractSession
from pytest_invariance.stats.sample import Partition
from pytest_invariance.transforms.chain import Edit


class Plan:
    """A check, bound to the data: its rows, slices and draws. It needs no model."""

    def __init__(self, session: ContractSession, check: Check) -> None:
        self.session, self.check, self.data = session, check, session.data
        self.rows = session.rows(check)
        self.chain = check.chain.bound(self.data, self.rows)
        self.partitions: list[Partition] = partitions(check.slices, self.rows, self.data, session.aliases(check))
        group = session.contract.data.group
        self.groups = self.data.groups([group]) if group else None

    def key(self, draw: int) -> int:
        return key_of(self.session.seed, self.check.family, draw)

    def edit(self, batch: Batch, draw: int) -> Edit:
        return self.chain.apply(batch, self.chain.draw(batch.rows, self.key(draw)))

    def batches(self, rows: Array, device: str = "cpu", most: int | None = None) -> Iterator[Batch]:
        """The rows, as many at a time as is safe to hold. Files are decoded while the model works."""
        inputs, size = self.data.inputs.values(), min(self.data.chunk_rows, most or self.data.chunk_rows)
        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        if len(chunks) < 2 or not any(input_.from_files for input_ in inputs):
            yield from (self.data.batch(chunk, device) for chunk in chunks)
            return
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(copy_context().run, self.data.batch, chunks[0], device)
            for chunk in chunks[1:]:
                batch, coming = coming.result(), reader.submit(copy_context().run, self.data.batch, chunk, device)
                yield batch
            yield coming.result()
