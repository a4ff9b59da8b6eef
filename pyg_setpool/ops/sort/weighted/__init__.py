"""Sort pooling of weighted sets, where a value's position is the total weight before it.

Sorted value ``j`` covers the interval ``[u[j], u[j + 1]]`` of its set's quantile function, whose
length is its share of the total weight. Pooling integrates a function ``f`` against the quantile
function:

    y = sum_j sorted[j] (F(u[j + 1]) - F(u[j])),  F' = f

The rule determines ``f``. The kernels are in ``sort/cpu/weighted.py`` and ``sort/gpu/weighted.py``.
"""
