"""Giving each training set its own loss: a shape from the pilot fit, and the response's units.

A shape is judged by errors, and a fit's errors on its own rows are too small. So here the pilot is
cross-fitted: each part of a training set is predicted by the ridge on its other parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from glmpy.design import Response
from glmpy.families.base import BaseFamily
from glmpy.families.robust import Location, quantile, robust_sd, typical_sd
from glmpy.families.shaped import Outcomes, Shaped
from glmpy.model.coefficients import NOT_CONVERGED, OK, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices, Mask, evenly_spread
from glmpy.solver import pilot, pooling
from glmpy.solver.problem import Problem, loss_on
from glmpy.solver.route import Route
from glmpy.solver.training_set import TrainingSet

_PARTS = 5
_AMPLE = 40  # rows for each column, at which a fit to half of them adds 2.5% to the errors' sd
_MANY = 2000  # rows; with fewer, more parts cost little and steady the estimate
_CLOSE = 3  # a pilot whose shape is within this factor of its estimate predicts as well as any
_MOST_ROUNDS = 5
_REINS = 10  # robust sds of the response, which leaves room for skew and for strong terms


def are_needed(family: BaseFamily) -> TypeGuard[Shaped]:
    return isinstance(family, Shaped) and (family.learns_shape or family.location)


def provisional(problem: Problem) -> Problem:
    """The problem as it stands before `learn`, with any shape at a usual value."""
    family = problem.family
    return replace(problem, family=family.provisional) if are_needed(family) else problem


def learn(
    family: Shaped,
    samples: Sequence[TrainingSet],
    route: Route,
    stand_ins: Sequence[TrainingSet],
    team: Team,
) -> None:
    """Each sample learns from its stand-in, whose rows `route` holds in memory."""
    pilots = [_Pilot.of(copy(stand_in)) for stand_in in stand_ins]
    pools = family.location and pooling.is_needed(route.problem)
    if not (family.learns_shape or pools):
        for sample, own in zip(samples, pilots, strict=True):
            _adopt(sample, family, own.rows)
        return
    for own in pilots if pools else ():
        own.rein_in()
    _fit(family, pilots, route, team)
    for sample, own in zip(samples, pilots, strict=True):
        if own.eta is None:
            sample.status, sample.cause = own.sample.status, own.sample.cause
            continue
        learnt = family
        if family.learns_shape:
            learnt = family.with_shape(own.shape or family.estimate(own.rows, own.eta))
        _adopt(sample, learnt, own.rows)
        if pools:
            _pool(sample, own, route, team)


@dataclass(eq=False)
class _Pilot:
    sample: TrainingSet
    places: Indices  # of its rows
    rows: Outcomes
    eta: Floats | None = None  # cross-fitted
    shape: float | None = None  # the family's, if that was estimated on the way
    ridges: Sequence[Coefficients] = ()  # the last fits, one without each part

    @classmethod
    def of(cls, sample: TrainingSet) -> _Pilot:
        data = sample.problem.dataset
        w = sample.split.weights(data)
        places = np.flatnonzero(w)
        offset = np.zeros(len(places)) if data.offset is None else data.offset[places]
        columns = int(np.count_nonzero(sample.scale))
        return cls(sample, places, Outcomes(data.response.y[places], offset, w[places], columns))

    def rein_in(self) -> None:
        """Clip far responses, or the likeliest pooled sd would be vast enough to fit them."""
        problem, y, w = self.sample.problem, self.rows.y - self.rows.offset, self.rows.w
        centre, reach = quantile(y, w), _REINS * typical_sd(y, w)
        clipped = problem.dataset.response.y.copy()
        clipped[self.places] = self.rows.offset + y.clip(centre - reach, centre + reach)
        data = replace(problem.dataset, response=Response(clipped))
        self.sample.problem = replace(problem, data=data)

    def parts(self) -> list[Mask]:
        """Masks over its rows. They depend on no row outside the training set."""
        count = 2 if len(self.places) >= max(_AMPLE * self.rows.columns, _MANY) else _PARTS
        part = (evenly_spread(np.arange(len(self.places))) * count).astype(np.intp)
        return [part == k for k in np.unique(part)]

    def without(self, part: Mask) -> TrainingSet:
        """The same problem, on the other rows. A single row has no others, and stays."""
        rest = copy(self.sample)
        assert rest.w is not None
        if not part.all():
            w = rest.w.copy()
            w[self.places[part]] = 0
            rest.w, rest.prepared = w / w.sum(), None
        return rest

    def cross_fit(self, route: Route, team: Team) -> Floats | None:
        """Set and return `eta`, unless a fit fails."""
        assert route.design is not None
        if self.sample.status != OK:
            return None
        parts, eta = self.parts(), self.rows.offset.copy()
        self.ridges = pilot.ridges(list(map(self.without, parts)), route.paths, team, self.ridges)
        for part, ridge in zip(parts, self.ridges, strict=True):
            if not ridge.converged:
                self.sample.status, self.sample.cause = NOT_CONVERGED, pilot.FAILED
                return None
            links = ridge.eta(route.design, None, None, team)[0, 0, self.places]
            fitted = links if part.all() else links[~part]
            # One row with extreme features must not decide the shape.
            eta[part] += links[part].clip(fitted.min(), fitted.max())
        self.eta = eta
        return eta


def _fit(family: Shaped, pilots: list[_Pilot], route: Route, team: Team) -> None:
    """Cross-fit each pilot at a guess of its shape, and again for as long as that is far off."""
    guesses = {own: family.first_guess(own.rows) for own in pilots if own.sample.status == OK}
    for _ in range(_MOST_ROUNDS):
        _begin(guesses, route, team)
        tried, guesses = guesses, {}
        for own, guess in tried.items():
            if (eta := own.cross_fit(route, team)) is None:
                continue
            shape = guess.estimate(own.rows, eta)
            own.shape = shape if type(guess) is type(family) else None
            if not 1 / _CLOSE < shape / guess.shape < _CLOSE:
                guesses[own] = guess.with_shape(shape)


def _begin(families: dict[_Pilot, Shaped], route: Route, team: Team) -> None:
    """Give each pilot its family, its null fit and any pooled sd."""
    for own, family in families.items():
        _adopt(own.sample, family, own.rows)
        own.sample.penalize(own.sample.problem.penalties)
    route.fit_nulls([own.sample for own in families], team)
    for own in families:  # one by one, as each may have clipped the response in its own way
        pooling.learn([own.sample], route.design, route.paths, team)


def _pool(sample: TrainingSet, own: _Pilot, route: Route, team: Team) -> None:
    """Give a `Location` family's training set the pooling that its pilot learns."""
    problem = sample.problem
    assert isinstance(problem.family, Location) and own.eta is not None
    smooth, dispersion = problem.family.for_pooling(own.rows, own.eta)
    _begin({own: smooth}, route, team)
    sample.status, sample.cause = own.sample.status, own.sample.cause
    if found := own.sample.penalties.pooling:
        found = replace(found, dispersion=dispersion or found.dispersion)
        sample.problem = replace(problem, penalties=replace(problem.penalties, pooling=found))


def _adopt(sample: TrainingSet, family: Shaped, rows: Outcomes) -> None:
    """Make this the sample's family."""
    problem = sample.problem = replace(sample.problem, family=family)
    if isinstance(family, Location):
        y, centre = rows.y - rows.offset, family.centre(rows)
        sample.eta_unit, sample.offset_size = typical_sd(y, rows.w) or 1.0, 0.0
        moments = np.array([[centre * problem.intercept], [np.square(robust_sd(y, rows.w))]])
        sample.scale_response(*moments)
        sample.stiffness = family.stiffness(y - centre, rows.w)
    else:
        sample.begin_at(family.start(sample.sums, problem.intercept, None))
    if sample.w is not None:
        sample.data = loss_on(problem.dataset, family, sample.y_shift)
