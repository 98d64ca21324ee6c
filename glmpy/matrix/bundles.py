"""X as Z M, where Z has one factor for each bundle of columns that take few values together.

Indicators, counts and small factors mostly do. A pass over the rows then makes one lookup for a
whole bundle, and M, which has a row for each of a bundle's cells, is small.
"""

from __future__ import annotations

from collections.abc import Iterator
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
_FEWEST_ROWS = 400  # with fewer, a bundle has no room for several columns
_MOST_CELLS = 1024  # so that the tables of eight fits stay in a core's own cache
_LOOKUP = 2  # its cost in dense columns
_LOSS = 10  # the same for a row's loss
_LEAST_SAVED = 0.15  # of the cost of a row
_FEW_SPARSE = 64  # columns; more cost too much to look through


class Bundled(NamedTuple):
    """M's first row and column, which are the intercept's, are left empty."""

    z: Matrix
    m: Matrix


@dataclass
class _Bundle:
    cells: NDArray[np.int32]  # of each row
    first: Indices  # row of each cell
    members: list[int]  # each one's first stored column
    cost: float  # of the members apart


def bundled(layout: Layout) -> Bundled | None:
    """For a layout that is packed. None if it would save little."""
    if layout.n < _FEWEST_ROWS:
        return None
    n_sparse = 0 if layout.sparse is None else layout.sparse.shape[1]
    with_sparse = 0 < n_sparse <= _FEW_SPARSE
    bundles = [bundle for bundle in _bundles(layout, with_sparse) if _pays(bundle, layout)]
    taken = [j for bundle in bundles for j in bundle.members]
    kept = np.setdiff1d(np.arange(1, layout.edge + n_sparse), taken)
    dense, thin = kept[kept < layout.edge], kept[kept >= layout.edge] - layout.edge
    apart = sum(bundle.cost for bundle in bundles)
    if apart - _LOOKUP * len(bundles) <= _LEAST_SAVED * (apart + len(dense) + _LOSS):
        return None
    blocks = [layout.dense_columns(dense)] if len(dense) else []
    sparse = layout.sparse[:, thin].tocsr() if len(thin) else None
    coded = Coded(layout.n, [Codes(bundle.cells, len(bundle.first)) for bundle in bundles])
    z = Matrix(layout.n, blocks, None, sparse, coded.arrays())
    return Bundled(z, Matrix(z.p, [], csr=_meaning(kept, bundles, layout)))


def _pays(bundle: _Bundle, layout: Layout) -> bool:
    """Dense columns may as well stay as they are, unless they are several."""
    return bundle.cost > _LOOKUP or any(j >= layout.edge for j in bundle.members)


def _bundles(layout: Layout, with_sparse: bool) -> list[_Bundle]:
    """Each column joins the first with room. Large factors go first: others may nest in them."""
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
                bundle.members.append(j)
                bundle.cost += cost
                break
    return bundles


def _factors(layout: Layout) -> dict[int, Codes]:
    """By first stored column."""
    if layout.coded is None:
        return {}
    starts = layout.p - layout.coded.edges[-1] + layout.coded.edges
    return dict(zip(starts.tolist(), layout.coded.blocks, strict=False))


def _members(layout: Layout, with_sparse: bool) -> Iterator[tuple[int, Any, float]]:
    """Each one's first stored column, its codes or values, and its cost."""
    for j, factor in sorted(_factors(layout).items(), key=lambda item: -item[1].width):
        yield j, factor, _LOOKUP
    if with_sparse:
        x = layout.sparse.tocsc()
        # Rows of uneven length cost a lookup more.
        for k, cost in enumerate(_LOOKUP * (np.diff(x.indptr) / layout.n + 1 / x.shape[1])):
            column, own = np.zeros(layout.n), slice(x.indptr[k], x.indptr[k + 1])
            column[x.indices[own]] = x.data[own]
            yield layout.edge + k, column, cost
    for j in range(1, layout.edge):
        yield j, layout.blocks[0][:, j - 1], 1


def _meaning(kept: Indices, bundles: list[_Bundle], layout: Layout) -> Any:
    """M less its first column: rows for the intercept, the columns kept, and then the cells."""
    entries = [(1 + np.arange(len(kept)), kept, np.ones(len(kept)))]
    top, factors = 1 + len(kept), _factors(layout)
    for bundle in bundles:
        for j in factors.keys() & bundle.members:
            cells, levels = factors[j][bundle.first].nonzero()
            entries.append((top + cells, j + levels, np.ones(len(cells))))
        others = np.array([j for j in bundle.members if j not in factors], np.intp)
        values = layout.dense_columns(others, bundle.first)
        cells, which = values.nonzero()
        entries.append((top + cells, others[which], values[cells, which]))
        top += len(bundle.first)
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((values, (rows, columns - 1)), shape=(top, layout.p - 1))
