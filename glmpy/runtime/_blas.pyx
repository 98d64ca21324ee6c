"""SciPy's BLAS and LAPACK, with sizes passed by value. Matrices are column-major.

They are bound by `load` and not by cimport, which would add scipy.linalg to `import glmpy`.
"""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer

ctypedef const char* flag
ctypedef const double* doubles
ctypedef void (*Gemm)(
    flag, flag, int*, int*, int*, doubles, doubles, int*, doubles, int*, doubles, double*, int*
) noexcept nogil
ctypedef void (*Syrk)(
    flag, flag, int*, int*, doubles, doubles, int*, doubles, double*, int*
) noexcept nogil
ctypedef void (*Potrf)(flag, int*, double*, int*, int*) noexcept nogil

cdef Gemm dgemm
cdef Syrk dsyrk
cdef Potrf dpotrf
cdef double ONE = 1


cdef void* routine(module, str name) except NULL:
    capsule = module.__pyx_capi__[name]
    cdef bytes signature = PyCapsule_GetName(capsule)
    if b", int *" not in signature:
        raise ImportError("glmpy needs a SciPy whose BLAS takes 32-bit integers.")
    return PyCapsule_GetPointer(capsule, signature)


cpdef void load() except *:
    """Every Team calls this, and no kernel runs without one."""
    global dgemm, dsyrk, dpotrf
    if dpotrf == NULL:
        from scipy.linalg import cython_blas, cython_lapack

        dgemm = <Gemm>routine(cython_blas, "dgemm")
        dsyrk = <Syrk>routine(cython_blas, "dsyrk")
        dpotrf = <Potrf>routine(cython_lapack, "dpotrf")


cdef void gemm(
    const char* ops, size m, size n, size k,
    const double* a, size lda, const double* b, size ldb, double beta, double* c, size ldc
) noexcept nogil:
    """C = op(A) op(B) + beta C, with C m x n; `ops` is "NN", "TN" or "NT"."""
    cdef int m_ = m, n_ = n, k_ = k, lda_ = lda, ldb_ = ldb, ldc_ = ldc
    dgemm(ops, ops + 1, &m_, &n_, &k_, &ONE, a, &lda_, b, &ldb_, &beta, c, &ldc_)


cdef void syrk(size n, size k, const double* a, size lda, double* c, size ldc) noexcept nogil:
    """The upper triangle of C += A'A, with A k x n."""
    cdef int n_ = n, k_ = k, lda_ = lda, ldc_ = ldc
    dsyrk(b"U", b"T", &n_, &k_, &ONE, a, &lda_, &ONE, c, &ldc_)


cdef bint potrf(size n, double* a, size lda) noexcept nogil:
    """Replace the lower triangle of A by its Cholesky factor. False if it has none."""
    cdef int n_ = n, lda_ = lda, info = 0
    dpotrf(b"L", &n_, a, &lda_, &info)
    return info == 0
