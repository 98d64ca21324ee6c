"""Which rows each fold holds out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.cv.dealing import Dealer, dealt, places, shuffle
from glmpy.design import Dataset, Response, Stream
from glmpy.design.census import Tally
from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.frames.factors import label_codes
from glmpy.runtime.arrays import Indices
from glmpy.solver.problem import Partition, Problem, Split

_TRAIN, _TEST, _UNUSED = range(3)
_NO_WEIGHT = "The folds need rows of positive weight both to train on and to hold out."


@dataclass(frozen=True)
class Folding:
    """The options that make folds; `foldid` and `groups` themselves come with the data."""

    nfolds: int
    seed: int | None
    repeats: int = 1
    splitter: Any = None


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
        return _streamed(data, problem.family, folding)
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
    cells = dealt(data, strata, folding.nfolds, rng, folding.repeats, option)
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
        raise GlmpyError(_NO_WEIGHT)
    return splits


def _check_groups_whole(groups: NDArray[Any], cell: NDArray[Any], source: str) -> None:
    labels, group = label_codes(groups)
    home = np.empty(len(labels), np.intp)
    home[group] = cell
    if (apart := home[group] != cell).any():
        label = groups[apart].tolist()[0]
        raise GlmpyError(f"{source} splits the rows of {label!r}, which groups keeps together.")


def deal(data: Dataset, strata: NDArray[Any] | None, nfolds: int, rng: Any) -> Indices:
    """A fold for each row."""
    return dealt(data, strata, nfolds, rng, 1, "nfolds")[0]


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
    data, y = problem.dataset, problem.family.splitter_labels(problem.dataset.response)
    kept = np.ones(data.n_input, bool) if data.kept is None else data.kept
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


def _streamed(stream: Stream, family: BaseFamily, folding: Folding) -> Folds:
    if stream.fold_labels is not None:
        labels = stream.fold_labels
        splits = _splits([Partition(len(labels), partial(_labelled, labels))], labels.tolist())
        weighted = Tally.total(stream.census().tallies).counts.sum(axis=1) > 0
        if weighted.sum() < 2:
            raise GlmpyError(_NO_WEIGHT)
        return Folds([split for split in splits if weighted[split.held_out]], 1, None)
    strata_of = _stratifier(stream, family)
    census, rng = stream.census(strata_of), np.random.default_rng(folding.seed)
    hands = [shuffle(census, folding.nfolds, rng, "nfolds") for _ in range(folding.repeats)]
    stream.dealer = Dealer(hands, strata_of, census.running())
    partitions = [Partition(folding.nfolds, partial(_dealt, r)) for r in range(folding.repeats)]
    return Folds(_splits(partitions, range(folding.nfolds)), folding.repeats, None)


def _stratifier(stream: Stream, family: BaseFamily) -> Callable[[Response], Any] | None:
    """What gives a block's rows the strata that they would have among all rows."""
    width = stream.spec.outcome.width
    if family.fold_strata(Response(np.ones((1, width) if width > 1 else 1), None)) is None:
        return None
    if family.stratifies_by_rarity and stream.spec.roles.form == "cbind":
        # A row of counts goes with its rarest class, which no single block can tell.
        return partial(_first_class, stream.reduce(_rows_with_class).argsort(kind="stable"))
    return family.fold_strata


def _rows_with_class(block: Dataset, first_row: int) -> Indices:
    return (block.response.y > 0).sum(axis=0)


def _first_class(order: Indices, response: Response) -> Indices:
    return order[(response.y > 0)[:, order].argmax(axis=1)]


def _labelled(labels: NDArray[Any], block: Dataset, first_row: int) -> Indices:
    assert block.foldid is not None
    return places(labels, block.foldid)


def _dealt(repeat: int, block: Dataset, first_row: int) -> Indices:
    assert block.foldid is not None
    return block.foldid[:, repeat]
