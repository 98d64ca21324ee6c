"""What every layer stands on: vector kernels, BLAS, threads, memory and argument checks."""
