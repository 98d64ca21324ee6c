"""The formula language's functions of one row, with NumPy's answers outside their domains."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from glmpy.export.bases import horner
from glmpy.export.tree import (
    Expr,
    call,
    case,
    chain,
    constant,
    is_defined,
    is_finite,
    where,
)
from glmpy.formula.functions import COMPARISONS, RENAMED

_SMALL = 1e-4  # below this, four terms of a series are exact and exp(x) - 1 is not
_HALF_BITS, _SINGLE_BITS = 26, 24
_NO_FRACTION = 2.0**52  # a float of this size has none
_FARTHEST = 37.5  # standard deviations; a normal tail beyond them is too small for float64
_TAIL_DEGREE, _TAIL_SCALE = 18, 4.0  # these give that tail to 11 digits


def exp(x: Expr) -> Expr:
    return call("exp", x)


def floor(x: Expr) -> Expr:
    return call("floor", x)


def indicator(test: Expr) -> Expr:
    return case((test, 1.0), otherwise=0.0)


def _if_defined(value: Expr, *args: Expr) -> Expr:
    return where((is_defined(x) for x in args if x.op != "constant"), value)


def _truth(x: Expr) -> Expr:
    return call("!=", x, 0.0)


def _logical(op: str, *args: Expr) -> Expr:
    """A test as 1 or 0, or null where an argument has no value."""
    tested = args if op in COMPARISONS else map(_truth, args)
    return _if_defined(indicator(call(op, *tested)), *args)


def ifelse(test: Expr, yes: Expr, no: Expr) -> Expr:
    return case((test.equals(0.0), no), (is_defined(test), yes))


def _divide(x: Expr, y: Expr) -> Expr:
    if y.op == "constant" and y.value:
        return x / y
    return case((y.equals(0.0), x * inf), otherwise=x / call("nonzero", y))


def power(x: Expr, y: Expr) -> Expr:
    if y.op != "constant":
        pole, real = call("and", x.equals(0.0), y < 0.0), call("or", x >= 0.0, floor(y).equals(y))
        return case((pole, inf), (real, call("power", x, y)))
    if y.value in (1, 2):
        return chain("*", [x] * int(y.value))
    value = call("power", x, y)
    value = where([x >= 0.0], value) if y.value % 1 else value
    return case((x.equals(0.0), inf), otherwise=value) if y.value < 0 else value


def _ln(x: Expr) -> Expr:
    return case((x > 0.0, call("ln", x)), (x.equals(0.0), -inf))


def _log(x: Expr, base: Expr | None = None) -> Expr:
    if base is None:
        return _ln(x)
    return _divide(_ln(x), constant(np.log(base.value)) if base.op == "constant" else _ln(base))


def _exact_log(base: float, x: Expr) -> Expr:
    """Whole at the powers of the base, as floor(log10(x)) needs."""
    rough = call("ln", x) / math.log(base)
    whole = floor(rough + 0.5)
    exact = case((call("power", base, whole).equals(x), whole), otherwise=rough)
    return case((x > 0.0, exact), (x.equals(0.0), -inf))


def _log1p(x: Expr) -> Expr:
    series = x * (1.0 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4))))
    return case((abs(x) < _SMALL, series), otherwise=_ln(x + 1.0))


def expm1(x: Expr) -> Expr:
    series = x * (x * (x * (x * (1 / 24) + 1 / 6) + 1 / 2) + 1.0)
    # The innermost test keeps PostgreSQL from an underflow, which it takes for an error.
    small = case((abs(x) < _SMALL**4, x), otherwise=series)
    return case((abs(x) < _SMALL, small), otherwise=exp(x) - 1.0)


def plogis(x: Expr) -> Expr:
    return 1.0 / (exp(-x) + 1.0)


def normal(z: Expr) -> Expr:
    """The normal distribution function, which most engines lack.

    Its tail over its density is smooth in t = 1 / (|z| + scale), and is interpolated there.
    """
    from scipy.special import erfcx

    ends = 1 / (_FARTHEST + _TAIL_SCALE), 1 / _TAIL_SCALE
    series = Chebyshev.interpolate(
        lambda t: erfcx((1 / t - _TAIL_SCALE) / math.sqrt(2)) / 2, _TAIL_DEGREE, ends
    ).convert(ends, Polynomial)
    shift, stretch = series.mapparms()
    t = stretch / (abs(z) + _TAIL_SCALE) + shift
    tail = horner(t, series.coef.astype(float)) * exp(z * z * -0.5)
    tail = case((abs(z) < _FARTHEST, tail), otherwise=0.0)
    return case((z < 0.0, tail), (is_defined(z), 1.0 - tail))


def _sign(x: Expr) -> Expr:
    return case((x < 0.0, -1.0), (x.equals(0.0), 0.0), (is_defined(x), 1.0))


def _trunc(x: Expr) -> Expr:
    return case((x < 0.0, call("ceil", x)), otherwise=floor(x))


def _rint(x: Expr) -> Expr:
    """Halves go to the even side, as they do in a sum that has no room for a fraction."""
    shift = _sign(x) * _NO_FRACTION
    return case((abs(x) < _NO_FRACTION, (x + shift) - shift), otherwise=x)


def _round(x: Expr, digits: Expr | None = None) -> Expr:
    if digits is None or not digits.value:
        return _rint(x)
    scale = 10.0 ** abs(digits.value)
    return _rint(x * scale) / scale if digits.value > 0 else _rint(x / scale) * scale


def _leading(x: Expr, bits: int) -> Expr:
    """x rounded to so many binary digits, by Veltkamp's splitting."""
    wide = x * (2.0 ** (53 - bits) + 1)
    return wide - (wide - x)


def to_single(x: Expr) -> Expr:
    """Rounded to Float32, which SQLite lacks."""
    if x.op == "constant":
        return constant(float(np.float32(x.value)))
    return _leading(x, _SINGLE_BITS)


def _divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """As 1 %% 0.1 shows, the rounded quotient may be one too many. The exact remainder tells."""
    quotient, head = floor(_divide(x, y)), _leading(y, _HALF_BITS)
    rest = (x - quotient * head) - quotient * (y - head)
    over = indicator(rest * y < 0.0)
    return quotient - over, rest + over * y


def _extreme(op: str, *args: Expr) -> Expr:
    return _if_defined(chain(op, args), *args)


def _of_present(op: str, x: Expr, y: Expr) -> Expr:
    either = case((is_defined(x), x), otherwise=y), case((is_defined(y), y), otherwise=x)
    return call(op, *either)


def _within(op: str, domain: Callable[[Expr], Expr], x: Expr) -> Expr:
    return where([domain(x)], call(op, x))


def _atanh(x: Expr) -> Expr:
    return case((abs(x) < 1.0, call("atanh", x)), (abs(x).equals(1.0), x * inf))


def _log_add(base: float, x: Expr, y: Expr) -> Expr:
    rate = math.log(base)
    return _extreme("greatest", x, y) + _log1p(exp(abs(x - y) * -rate)) / rate


# By the name of NumPy's function. Those that are not here look at a float's bits.
_UFUNCS: dict[str, Callable[..., Expr]] = {
    **{op: partial(call, op) for op in ("exp", "floor", "ceil", "sinh", "cosh", "tanh")},
    **{op: partial(_within, op, is_finite) for op in ("sin", "cos", "tan")},
    **{f"arc{f}": partial(_within, f"a{f}", lambda x: abs(x) <= 1.0) for f in ("sin", "cos")},
    **{f"arc{f}": partial(call, f"a{f}") for f in ("tan", "tan2", "sinh")},
    **{
        ufunc.__name__: lambda x, y, op=op: indicator(call(op, x, y))
        for op, ufunc in COMPARISONS.items()
    },
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("positive", "conjugate"), constant),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "add": partial(call, "+"),
    "subtract": partial(call, "-"),
    "multiply": partial(call, "*"),
    "divide": _divide,
    "negative": lambda x: -x,
    "reciprocal": partial(_divide, constant(1.0)),
    "square": lambda x: x * x,
    "sqrt": partial(_within, "sqrt", lambda x: x >= 0.0),
    "cbrt": lambda x: _sign(x) * call("power", abs(x), 1 / 3),
    "hypot": lambda x, y: call("sqrt", x * x + y * y),
    "exp2": partial(call, "power", 2.0),
    "expm1": expm1,
    "log": _ln,
    "log2": partial(_exact_log, 2.0),
    "log10": partial(_exact_log, 10.0),
    "log1p": _log1p,
    "logaddexp": partial(_log_add, math.e),
    "logaddexp2": partial(_log_add, 2.0),
    "arccosh": partial(_within, "acosh", lambda x: x >= 1.0),
    "arctanh": _atanh,
    "sign": _sign,
    "signbit": lambda x: indicator(x < 0.0),
    "copysign": lambda x, y: case((y < 0.0, -abs(x)), otherwise=abs(x)),
    "heaviside": lambda x, at_0: case(
        (x.equals(0.0), at_0), otherwise=_logical(">", x, constant(0.0))
    ),
    "trunc": _trunc,
    "rint": _rint,
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
    "fmod": lambda x, y: _sign(x) * _divmod(abs(x), abs(y))[1],
    "minimum": partial(_extreme, "least"),
    "maximum": partial(_extreme, "greatest"),
    "fmin": partial(_of_present, "least"),
    "fmax": partial(_of_present, "greatest"),
    "isnan": lambda x: 1.0 - indicator(is_defined(x)),
    "isfinite": lambda x: indicator(is_finite(x)),
    "isinf": lambda x: indicator(abs(x).equals(inf)),
    "logical_and": partial(_logical, "and"),
    "logical_or": partial(_logical, "or"),
    "logical_not": partial(_logical, "not"),
    "logical_xor": lambda x, y: _if_defined(indicator(call("!=", _truth(x), _truth(y))), x, y),
}
_NUMPY = {
    f"np.{name}": _UFUNCS[ufunc.__name__]
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.__name__ in _UFUNCS
}

# By the names in `formula.functions.ELEMENTWISE`, for arguments that are numbers.
FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **_NUMPY,
    **{name: _NUMPY[f"np.{ufunc}"] for name, ufunc in RENAMED.items()},
    **{op: partial(_logical, op) for op in COMPARISONS},
    **{"&": _NUMPY["np.logical_and"], "|": _NUMPY["np.logical_or"], "!": _NUMPY["np.logical_not"]},
    **dict.fromkeys(("I", "as.numeric"), lambda x: x),
    **dict.fromkeys(("ifelse", "np.where"), ifelse),
    "+": lambda x, y=None: x if y is None else x + y,
    "-": lambda x, y=None: -x if y is None else x - y,
    "log": _log,
    "exp10": partial(call, "power", 10.0),
    "round": _round,
    "qlogis": lambda p: _ln(p) - _log1p(-p),
    "plogis": plogis,
    "pmin": partial(_extreme, "least"),
    "pmax": partial(_extreme, "greatest"),
    "np.clip": lambda x, low, high: _extreme("least", _extreme("greatest", x, low), high),
}
