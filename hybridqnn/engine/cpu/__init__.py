"""The CPU back end: Numba kernels over cache-sized tiles, on a pool of threads."""
