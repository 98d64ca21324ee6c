"""The one rule that says whether a fit has converged, on every route."""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite, sqrt

from glmpy.runtime._kernels cimport hot

DEFAULT_TOL = 1e-4
# Rounding error excuses no residual that the default would refuse, unless it is under EXACT
cdef double CEILING = DEFAULT_TOL
cdef double EXACT = 1e-8  # of the null fit's gradient
cdef double PER_LAMBDA = 100  # small lambdas need small residuals to tell them apart
cdef double PER_UNIT = 4  # leeway for a column that is smaller than the others
cdef double LEAST = 1e-150  # so that a tolerance has a finite reciprocal
# Rounding errors, in ulps: of a short sum and a solve; of the sum for eta; of exp, log and so on
cdef double SUM_ULPS = 512, LINK_ULPS = 4, FUNCTION_ULPS = 64, SQUARE_ULPS = 12


cdef hot reciprocals(
    size n, const double* unit, double asked, double asked_each, double ceiling,
    double ceiling_each, double floor, double exact, double* out
) noexcept nogil:
    cdef double u, excused
    cdef size i
    for i in range(n):
        u = unit[i]
        excused = min(floor * u, max(min(ceiling, ceiling_each * u), exact * u))
        out[i] = 1 / max(min(asked, asked_each * u), excused, LEAST)


cdef class Certificate:
    """The KKT residual that a fit to one training set may have. All of it comes from that set.

    A column of root mean square u may have tol * min(G, 100 lambda, 4 U u), where G is the null
    fit's largest `gradient` and U its `unit_gradient`, were every column of unit size. A bound on
    rounding error is a floor under that. With no gradient to explain, the floor is all there is.

    `stiffness` is the loss's curvature at the null fit, and `rounding` the size of what eta holds
    beside the coefficients' part. Stored columns are up to `spread` times the size of centred
    ones, and those up to `widest`. A `location` loss gives its `eta_unit`, the response's spread:
    beyond that it grows linearly, so it always has a minimizer.
    """

    def __init__(self, double tol, double gradient, double unit_gradient, double stiffness,
                 double rounding, size rows, double spread, double widest, eta_unit=None):
        self.tol, self.gradient, self.unit_gradient = tol, gradient, unit_gradient
        self.stiffness, self.rounding = stiffness, rounding
        self.location, self.eta_unit = eta_unit is not None, eta_unit or 1
        self.summing, self.spread, self.widest = SUM_ULPS + 2 * sqrt(rows), spread, widest

    cdef double allowed(self, double tol, double lam) noexcept nogil:
        return tol * min(self.gradient, PER_LAMBDA * lam)

    cdef bint needs_floor(self, double lam) noexcept nogil:
        """Whether the floor could be above the tolerance. Only then are evaluations gauged."""
        return self.tol < CEILING or (
            self.allowed(self.tol, lam) <= EXACT * self.unit_gradient * self.widest
        )

    cdef double floor(self, Gauge gauge, double eta, bint quadratic) noexcept nogil:
        """The rounding error in the gradient of a column of unit size, by Cauchy and Schwarz: from
        adding it up, from eta, whose terms' sizes add up to `eta`, and from the loss's functions.
        """
        cdef double function = SQUARE_ULPS if quadratic else FUNCTION_ULPS
        cdef double bound = DBL_EPSILON * (
            self.summing * self.spread * sqrt(gauge.squares)
            + (LINK_ULPS * self.spread + function) * gauge.curvature * eta
            + function * max(gauge.curvature, self.stiffness) * self.rounding
        )
        return bound if isfinite(bound) else 0

    cdef void strictness(
        self, double lam, double floor, size n, const double* unit, double* out
    ) noexcept nogil:
        """out = 1 / the largest residual that counts as converged, for columns of these sizes."""
        cdef double each = PER_UNIT * self.unit_gradient
        reciprocals(n, unit, self.allowed(self.tol, lam), self.tol * each,
                    self.allowed(CEILING, lam), CEILING * each, floor,
                    EXACT * self.unit_gradient if self.gradient > 0 else INFINITY, out)

    def passes(self, const double[:] lambdas, const double[:] largest, const double[:] per_unit):
        """Whether fits all converge with no help from the floor, given each one's `largest`
        residual, and its largest for a column of unit size.
        """
        cdef size k
        for k in range(lambdas.shape[0]):
            if not (largest[k] <= self.allowed(self.tol, lambdas[k])
                    and per_unit[k] <= PER_UNIT * self.tol * self.unit_gradient):
                return False
        return True

    def resolves(self, double lam):
        """Whether the tolerance at this lambda stands clear of a plain solver's rounding error."""
        return self.allowed(self.tol, lam) > FUNCTION_ULPS ** 2 * DBL_EPSILON * self.gradient

    def tightened(self, double factor):
        """For a problem whose residuals are `factor` times smaller, and all of one size."""
        cdef Certificate other = Certificate(self.tol / factor, self.gradient, INFINITY,
                                             self.stiffness, self.rounding, 0, self.spread, 1)
        other.summing, other.location, other.eta_unit = self.summing, self.location, self.eta_unit
        return other
