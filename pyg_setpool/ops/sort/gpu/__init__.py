"""The sort primitive on CUDA, in Triton.

Start at ``launch.py``. It sorts with ``sorting.py``, and pools the result with ``kernels.py`` or
``weighted.py``. No program handles more than 16,384 values, however large the set.
"""
