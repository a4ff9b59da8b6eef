"""The sort primitive on CUDA, in Triton.

Start at ``launch.py``. It sorts with ``sorting.py``, and weighs the result with ``readout.py``.
"""
