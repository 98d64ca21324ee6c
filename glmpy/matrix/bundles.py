"""X as Z M, where Z has one factor for each bundle of columns that take few values together.

Indicators, counts and small factors mostly do. A pass over the rows then makes one lookup for a
whole bundle, and M, which has a row for each of a bundle's cells, is small.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from glmpy.matrix._matrix import Matrix
from glmpy.matrix._refine import refined
from glmpy.matrix.coded import Coded, Codes
from glmpy.matrix.layout import Layout
from glmpy.runtime.arrays import Indices

_ROWS_PER_CELL = 24  # a cell costs about as much as a row
_MOST_CELLS = 2048  # whose table, for eight fits, stays in a core's own cache
_LOOKUP = 2  # its cost in dense columns
_LEAST_SAVED = 0.25  # of the cost of a row, with this many dense columns for its loss
_LOSS = 10
_FEW_SPARSE = 64  # columns; more cost too much to look through


class Bundled(NamedTuple):
    """M's first row and column, which are the intercept's, are left empty."""

    z: Matrix
    m: Matrix


@dataclass
class _Bundle:
    cells: NDArray[np.int32]  # of each row
    first: Indices  # row of each cell
    members: list[tuple[int, Any]]  # a first stored column, and its Codes or values
    cost: float  # of the members apart


def bundled(layout: Layout) -> Bundled | None:
    """For a layout that is packed. None if it would save little."""
    sparse = layout.sparse
    if sparse is not None and sparse.shape[1] <= _FEW_SPARSE:
        sparse = None
    bundles = [bundle for bundle in _bundles(layout, sparse is None) if _pays(bundle, layout)]
    taken = {j for bundle in bundles for j, _ in bundle.members}
    dense = [j for j in range(1, layout.edge) if j not in taken]
    saved = sum(bundle.cost - _LOOKUP for bundle in bundles)
    before = saved + _LOOKUP * len(bundles) + len(dense) + _LOSS
    if saved < _LEAST_SAVED * before:
        return None
    thin = range(
        layout.edge, layout.edge + (0 if layout.sparse is None else layout.sparse.shape[1])
    )
    if sparse is None and not taken.issuperset(thin):
        return None
    blocks = [layout.dense_columns(np.array(dense))] if dense else []
    coded = Coded(layout.n, [Codes(bundle.cells, len(bundle.first)) for bundle in bundles])
    z = Matrix(layout.n, blocks, None, None if sparse is None else sparse.tocsr(), coded.arrays())
    kept = np.array(dense + ([] if sparse is None else list(thin)), np.intp)
    return Bundled(z, Matrix(z.p, [], csr=_meaning(kept, bundles, layout.p)))


def _pays(bundle: _Bundle, layout: Layout) -> bool:
    """Dense columns may as well stay as they are, unless they are several."""
    return bundle.cost > _LOOKUP or any(j >= layout.edge for j, _ in bundle.members)


def _bundles(layout: Layout, with_sparse: bool) -> list[_Bundle]:
    """Each column joins the first that has room. Large factors go first: others may nest in them."""
    room, bundles = min(layout.n // _ROWS_PER_CELL, _MOST_CELLS), list[_Bundle]()
    empty = _Bundle(np.zeros(layout.n, np.int32), np.zeros(1, np.intp), [], 0)
    for j, member, cost in _members(layout, with_sparse):
        is_factor = isinstance(member, Codes)
        values = np.ascontiguousarray(member.codes if is_factor else member)
        alone = member.width + 1 if is_factor else room // 4
        for bundle in [*bundles, empty]:
            most = alone if bundle is empty else max(room, len(bundle.first))
            if found := refined(bundle.cells, values, most):
                if bundle is empty:
                    bundles.append(bundle := _Bundle(*found, [], 0))
                bundle.cells, bundle.first = found
                bundle.members.append((j, member))
                bundle.cost += cost
                break
    return bundles


def _members(layout: Layout, with_sparse: bool) -> Any:
    if layout.coded is not None:
        starts = layout.p - layout.coded.edges[-1] + layout.coded.edges
        factors = sorted(zip(starts, layout.coded.blocks, strict=False), key=lambda f: -f[1].width)
        yield from ((int(j), block, _LOOKUP) for j, block in factors)
    if with_sparse and layout.sparse is not None:
        x = layout.sparse.tocsc()
        # Rows of uneven length cost a lookup more.
        costs = _LOOKUP * (np.diff(x.indptr) / layout.n + 1 / x.shape[1])
        for k, column in enumerate(x.toarray(order="F").T):
            yield layout.edge + k, column, costs[k]
    yield from ((j, layout.blocks[0][:, j - 1], 1) for j in range(1, layout.edge))


def _meaning(kept: Indices, bundles: list[_Bundle], p: int) -> Any:
    """M less its first column: rows for the intercept, the columns kept, and then the cells."""
    rows, columns, values = [1 + np.arange(len(kept))], [kept], [np.ones(len(kept))]
    top = 1 + len(kept)
    for bundle in bundles:
        for j, member in bundle.members:
            cell, column, value = _entries(member[bundle.first])
            rows.append(top + cell)
            columns.append(j + column)
            values.append(value)
        top += len(bundle.first)
    places = np.concatenate(rows), np.concatenate(columns) - 1
    return scipy.sparse.csr_array((np.concatenate(values), places), shape=(top, p - 1))


def _entries(member: Any) -> tuple[Any, ...]:
    if isinstance(member, Codes):
        rows, columns = member.nonzero()
        return rows, columns, np.ones(len(rows))
    rows = np.flatnonzero(member)
    return rows, np.zeros_like(rows), member[rows]
