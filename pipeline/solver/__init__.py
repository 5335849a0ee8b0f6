"""Filtered block Lanczos on slices of the spectrum. It does no I/O, and does not use Dask.

A *block* is a C-ordered array whose rows are vectors over the nodes. A *value* is an eigenvalue measured from the end
of the spectrum that is being solved: λ at the bottom, and 2 − λ at the top. Its *angle* is the θ for which value = 1 −
cos θ.
"""
