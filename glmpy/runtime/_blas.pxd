from glmpy.runtime._kernels cimport size

cpdef void load() except *
cdef void gemm(
    const char* ops, size m, size n, size k,
    const double* a, size lda, const double* b, size ldb, double beta, double* c, size ldc
) noexcept nogil
cdef void syrk(size n, size k, const double* a, size lda, double* c, size ldc) noexcept nogil
cdef bint potrf(size n, double* a, size lda) noexcept nogil
