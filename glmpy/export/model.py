"""A fitted model's predictions, as expressions."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from glmpy.design import Spec
from glmpy.errors import GlmpyError
from glmpy.export.columns import Inputs
from glmpy.export.links import likeliest, means
from glmpy.export.terms import summands
from glmpy.export.tree import Expr, chain, constant, is_finite, named, where
from glmpy.export.variables import Translation
from glmpy.formula.syntax import Node
from glmpy.frames.text import listed
from glmpy.model.fitted import FittedModel, check_type


def expressions(
    model: FittedModel, kind: str, offset: str | Sequence[str] | None
) -> Expr | dict[Any, Expr]:
    """One, or one for each output."""
    check_type(model.spec, kind)
    model = model if kind == "link" else model.centred()
    values, cuts = _links(model, _offsets(model.spec, offset)), model.fits.thresholds
    if kind == "response" or (kind == "class" and not model.family.relative_outputs):
        values = means(model.family, values + list(map(constant, () if cuts is None else cuts[0])))
    if kind == "class" and model.spec.classes is not None:
        return likeliest(values, model.spec.classes)
    if len(values) == 1 and not model.spec.outcome.n_outputs:
        return values[0]
    return dict(zip(model.spec.output_labels, values, strict=True))


def _links(model: FittedModel, offsets: list[list[Node]]) -> list[Expr]:
    """Null for a row with a gap, or with an infinity other than the offset of no exposure."""
    spec, fits, inputs = model.spec, model.fits, Inputs(model.spec)
    translation = Translation(inputs, spec.impute)
    terms = summands(translation, fits.on(np.arange(spec.n_columns))[:, 0])
    unfilled = Translation(inputs, False, translation.required)
    shifts = [_offset(nodes, unfilled, k) for k, nodes in enumerate(offsets) if nodes]

    links = []
    for k, (intercept, parts) in enumerate(zip(fits.intercepts[0], terms, strict=True)):
        total = where(translation.required.values(), chain("+", [intercept, *parts]))
        eta = named(f"eta{k or ''}", total)
        link = eta + named(f"shift{k or ''}", shifts[k]) if shifts else eta
        links.append(where([is_finite(eta)], link))
    return links


def _offsets(spec: Spec, given: str | Sequence[str] | None) -> list[list[Node]]:
    """What is added to each output. As in `predict`, a given offset is the whole of it."""
    n_outputs, option = spec.outcome.n_outputs or 1, spec.offset_option
    if given is None:
        if option is True:
            raise GlmpyError("The fit had an array as its offset. Name its column in offset=.")
        return [[*spec.roles.offsets, *([Node.column(option)] if option else [])]] * n_outputs
    if not (option or spec.roles.offsets):
        raise GlmpyError("offset= is given, but the fit had no offset.")
    names = [given] * n_outputs if isinstance(given, str) else list(np.ravel(given))
    if len(names) != n_outputs or not all(isinstance(name, str) for name in names):
        raise GlmpyError(
            f"offset must name a column, or one for each of {n_outputs} output(s); "
            f"got {listed(names)}."
        )
    return [[Node.column(str(name))] for name in names]


def _offset(nodes: list[Node], translation: Translation, output: int) -> Expr:
    parts = []
    for node in nodes:
        if node.kind == "column":  # in which minus infinity passes
            parts.append(translation.inputs.number(node.value))
        else:
            basis = translation.within(node).basis(node)
            parts.append(basis.column(output if basis.width > 1 else 0))
    total = chain("+", parts)
    translation.required[tuple(nodes), "offset"] = total < inf
    return total
