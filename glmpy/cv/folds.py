"""Which rows each fold holds out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy._arrays import Indices
from glmpy.design import Dataset, Stream
from glmpy.design.factors import label_codes
from glmpy.errors import GlmpyError
from glmpy.options import whole
from glmpy.solver.problem import Partition, Problem, Split

_TRAIN, _TEST, _UNUSED = range(3)


@dataclass(frozen=True)
class Folding:
    """The options that make folds; `foldid` and `groups` themselves come with the data."""

    nfolds: int
    seed: int | None
    repeats: int = 1
    splitter: Any = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Folding:
        seed = None if given["seed"] is None else whole("seed", given["seed"], 0)
        repeats, splitter = whole("repeats", given["repeats"], 1), given["splitter"]
        fixed = [name for name in ("foldid", "splitter") if given[name] is not None]
        fixed += ["repeats"] * (repeats > 1)
        if len(fixed) > 1:
            raise GlmpyError(f"{fixed[0]} and {fixed[1]} both decide the folds. Give one of them.")
        if isinstance(splitter, Iterable) and not isinstance(splitter, str):
            splitter = list(splitter)
        elif isinstance(splitter, str | type) or not (
            splitter is None or hasattr(splitter, "split")
        ):
            raise GlmpyError(
                "splitter must be an object with a split(X, y, groups) method or a list of "
                f"(train, test) positions, got {splitter!r}"
            )
        return cls(whole("nfolds", given["nfolds"], 2), seed, repeats, splitter)


@dataclass(frozen=True)
class Folds:
    """`overlap` is how often a row that is held out at all is held out, on average."""

    splits: list[Split]
    overlap: float
    foldid: NDArray[Any] | None  # over the input's rows [x repeats]


def make_folds(problem: Problem, folding: Folding, option: str = "nfolds") -> Folds:
    """`option` is the user's name for `folding.nfolds`."""
    data = problem.data
    if isinstance(data, Stream):
        return _streamed(data, folding)
    if folding.splitter is not None:
        return _from_splitter(problem, folding.splitter)
    if data.foldid is not None:
        labels, cell = label_codes(data.foldid)
        if data.groups is not None:
            _check_groups_whole(data.groups, cell, "foldid")
        splits = _splits([Partition(len(labels), cell)], labels.tolist())
        foldid = over_input(data.kept, data.foldid, -1 if data.foldid.dtype.kind in "if" else None)
        return Folds(_weighted(data, splits), 1, foldid)
    rng, strata = np.random.default_rng(folding.seed), problem.family.fold_strata(data.response)
    cells = [deal(data, strata, folding.nfolds, rng, option) for _ in range(folding.repeats)]
    splits = _splits([Partition(folding.nfolds, cell) for cell in cells], range(folding.nfolds))
    foldid = over_input(data.kept, np.column_stack(cells) if len(cells) > 1 else cells[0], -1)
    return Folds(splits, folding.repeats, foldid)


def over_input(kept: NDArray[np.bool_] | None, values: NDArray[Any], filler: Any) -> NDArray[Any]:
    """Values of the rows kept, spread over the input's rows."""
    if kept is None:
        return values.copy()
    result = np.full(
        (len(kept), *values.shape[1:]), filler, object if filler is None else values.dtype
    )
    result[kept] = values
    return result


def _splits(partitions: list[Partition], labels: Any) -> list[Split]:
    if len(labels) < 2:
        raise GlmpyError("foldid must have at least two different labels.")
    return [
        Split(repeat * len(labels) + cell, label, partition, cell, repeat=repeat)
        for repeat, partition in enumerate(partitions)
        for cell, label in enumerate(labels)
    ]


def _weighted(data: Dataset, splits: list[Split]) -> list[Split]:
    """Without the folds that have no weight to score."""
    if data.weighted:
        splits = [split for split in splits if data.weights[split.test_rows(data)].any()]
    if not splits or (data.weighted and not all(split.weights(data).any() for split in splits)):
        raise GlmpyError("The folds need rows of positive weight both to train on and to hold out.")
    return splits


def _check_groups_whole(groups: NDArray[Any], cell: NDArray[Any], source: str) -> None:
    labels, group = label_codes(groups)
    home = np.empty(len(labels), np.intp)
    home[group] = cell
    if (apart := home[group] != cell).any():
        label = groups[apart].tolist()[0]
        raise GlmpyError(f"{source} splits the rows of {label!r}, which groups keeps together.")


def deal(
    data: Dataset, strata: NDArray[Any] | None, nfolds: int, rng: Any, option: str = "nfolds"
) -> Indices:
    """A fold for each row. Rows, or groups, are shuffled, sorted by stratum and dealt round."""
    rows = np.flatnonzero(data.weights)
    kinds = np.zeros(len(rows), np.intp) if strata is None else strata[rows].astype(np.intp)
    unit, keys = np.arange(len(rows)), [kinds]
    if data.groups is not None:
        # A group is of the kind of its rarest row, and groups of like size are dealt together.
        unit = label_codes(data.groups[rows])[1]
        rarest = np.full(unit.max() + 1, len(rows) + 1)
        np.minimum.at(rarest, unit, np.bincount(kinds)[kinds])
        keys = [-np.log2(np.bincount(unit)).round(), rarest]
    count = len(keys[0])
    if count < nfolds:
        raise GlmpyError(
            f"There are only {count} {'rows with weight' if data.groups is None else 'groups'}, "
            f"too few for {nfolds} folds. Lower {option}."
        )
    order = rng.permutation(count)
    if strata is not None or data.groups is not None:
        order = order[np.lexsort([key[order] for key in keys])]
    fold = np.empty(count, np.intp)
    fold[order] = np.arange(count) % nfolds
    cell = np.arange(len(data.weights)) % nfolds
    cell[rows] = fold[unit]
    return cell


def _from_splitter(problem: Problem, splitter: Any) -> Folds:
    data = problem.dataset
    splits, times_held_out, repeat = [], np.zeros(len(data.weights), np.intp), 0
    in_repeat = np.zeros(len(data.weights), bool)
    for number, cell in enumerate(_splitter_cells(problem, splitter)):
        held = cell == _TEST
        if (in_repeat & held).any():
            repeat, in_repeat = repeat + 1, np.zeros_like(held)
        in_repeat |= held
        times_held_out += held
        if not (cell == _TRAIN).any():
            raise GlmpyError(f"The splitter's fold {number} has no training rows.")
        if held.any():
            splits.append(Split(number, number, Partition(3, cell), _TEST, _UNUSED, repeat))
    if not splits:
        raise GlmpyError("The splitter holds out no rows.")
    splits = _weighted(data, splits)
    return Folds(splits, times_held_out.sum() / np.count_nonzero(times_held_out), None)


def _splitter_cells(problem: Problem, splitter: Any) -> Iterator[NDArray[np.int8]]:
    """A splitter sees the input's rows, so that positions mean what the user meant by them."""
    data, y = problem.dataset, problem.dataset.response.y
    kept = np.ones(data.n_input, bool) if data.kept is None else data.kept
    if problem.family.response_kind not in ("numeric", "multi"):
        y = np.asarray(problem.family.fold_strata(data.response))
        y = (y > 0 if problem.family.response_kind == "binary" else y).astype(np.intp)
    arguments = [np.arange(data.n_input)[:, None], over_input(data.kept, y, y[0])]
    if data.groups is not None:
        arguments.append(over_input(data.kept, data.groups, data.groups[0]))
    for number, (train, test) in enumerate(_pairs(splitter, *arguments)):
        cell = np.full(data.n_input, _UNUSED, np.int8)
        cell[train], cell[test] = _TRAIN, _TEST
        if np.count_nonzero(cell != _UNUSED) != len(train) + len(test):
            raise GlmpyError(
                f"The splitter's fold {number} has a row twice, or in both its training and its "
                "test rows."
            )
        used = cell[kept] != _UNUSED
        if data.groups is not None and used.any():
            _check_groups_whole(
                data.groups[used], cell[kept][used], f"The splitter's fold {number}"
            )
        yield cell[kept]


def _pairs(splitter: Any, X: Indices, *others: NDArray[Any]) -> Iterator[list[Indices]]:
    """Each fold's training and test positions. `X` is a column of all positions."""
    try:
        for train, test in splitter if isinstance(splitter, list) else splitter.split(X, *others):
            yield [X[np.asarray(rows) if len(rows) else [], 0] for rows in (train, test)]
    except (IndexError, TypeError, ValueError) as error:
        raise GlmpyError(
            f"The splitter does not fit the data, or does not give (train, test) positions: {error}"
        ) from error


def _streamed(stream: Stream, folding: Folding) -> Folds:
    if stream.fold_labels is not None:
        labels = stream.fold_labels.tolist()
        return Folds(_splits([Partition(len(labels), partial(_labelled, labels))], labels), 1, None)
    if stream.nobs < folding.nfolds:
        raise GlmpyError(f"nfolds is {folding.nfolds}, but there are only {stream.nobs} rows.")
    keys = np.random.default_rng(folding.seed).integers(2**63, size=folding.repeats).tolist()
    partitions = [Partition(folding.nfolds, partial(_hashed, folding.nfolds, key)) for key in keys]
    return Folds(_splits(partitions, range(folding.nfolds)), folding.repeats, None)


def _labelled(labels: list[Any], block: Dataset, first_row: int) -> Indices:
    assert block.foldid is not None
    present, codes = label_codes(block.foldid)
    return np.array([labels.index(label) for label in present.tolist()])[codes]


def _hashed(nfolds: int, key: int, block: Dataset, first_row: int) -> Indices:
    """A fold from the row's position in the input, or from its group, whatever the blocks.

    Each run of `nfolds` rows gets every fold once, in an order that a hash of the run decides.
    """
    if block.groups is not None:
        labels, codes = label_codes(block.groups)
        # A block's integers arrive as floats if pandas met a null among them.
        text = pl.Series([str(label).removesuffix(".0") for label in labels.tolist()])
        return (text.hash(key).to_numpy() % np.uint64(nfolds)).astype(np.intp)[codes]
    runs = np.arange(
        first_row // nfolds, (first_row + block.n_input) // nfolds + 1, dtype=np.uint64
    )
    draws = runs[:, None] * np.uint64(nfolds) + np.arange(nfolds, dtype=np.uint64) + np.uint64(key)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        draws *= np.uint64(multiplier)
        draws ^= draws >> np.uint64(31)
    cell = draws.argsort(axis=1).ravel()[first_row % nfolds :][: block.n_input]
    return cell if block.kept is None else cell[block.kept]
