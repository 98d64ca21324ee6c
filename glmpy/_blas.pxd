# BLAS calls with sizes passed by value. Matrices are column-major.

from scipy.linalg.cython_blas cimport dgemm, dsyrk

from ._kernels cimport size


# C = op(A) op(B) + beta C, with C m x n; `ops` is "NN", "TN" or "NT"
cdef inline void gemm(
    const char* ops, size m, size n, size k,
    const double* a, size lda, const double* b, size ldb, double beta, double* c, size ldc
) noexcept nogil:
    cdef int m_ = m, n_ = n, k_ = k, lda_ = lda, ldb_ = ldb, ldc_ = ldc
    cdef double one = 1
    dgemm(
        <char*>ops, <char*>ops + 1, &m_, &n_, &k_,
        &one, <double*>a, &lda_, <double*>b, &ldb_, &beta, c, &ldc_
    )


# The upper triangle of C += A'A, with A k x n
cdef inline void syrk(
    size n, size k, const double* a, size lda, double* c, size ldc
) noexcept nogil:
    cdef int n_ = n, k_ = k, lda_ = lda, ldc_ = ldc
    cdef double one = 1
    dsyrk(b"U", b"T", &n_, &k_, &one, <double*>a, &lda_, &one, c, &ldc_)
