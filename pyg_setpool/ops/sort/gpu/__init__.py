"""The sort primitive on CUDA, in Triton.

Start at ``launch.py``. It sorts with ``sorting.py``, and pools the result with ``kernels.py`` or
``weighted.py``.
"""
