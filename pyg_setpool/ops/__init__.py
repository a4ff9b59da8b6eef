"""The three primitives on variable-size sets (sort, attend and sketch), and their backends.

Each has its interface in ``__init__.py``, a plain-torch ``reference.py``, and ``autograd.py`` over
the kernels that ``cpu/launch.py`` and ``gpu/launch.py`` start.
"""
