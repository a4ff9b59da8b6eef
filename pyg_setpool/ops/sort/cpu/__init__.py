"""The sort primitive on the CPU, in Numba. Vector lanes are channels.

Start at ``launch.py``. It divides the work with ``plan.py``, and calls ``kernels.py``,
``weighted.py`` or ``bands.py``. These sort with ``bitonic.py``, through ``ranking.py`` if they need
the ranks. ``jacobian.py`` and ``quantiles.py`` let large sets sort only once per training step.
"""

import torch

CPU_INPUT_DTYPES = torch.bfloat16, torch.float32, torch.float64  # read without a conversion
MAX_SET_SIZE = 2**27  # rows times lanes must fit an int32


def size_error(size: int) -> ValueError:
    return ValueError(
        f"Expected sets of at most {MAX_SET_SIZE:,} elements, which the CPU kernels can sort, got "
        f'one of {size:,}. Use StreamingPSWEAggregation with pool_chunks, or use_backend("torch")'
    )
