"""``pytest -m gpu`` selects the contract suite on CUDA. Here torch only claims to have a GPU."""

import pytest

from tests.helpers import HAS_TRITON, run_python

COLLECT = """
import sys, pytest, torch, pyg_setpool
torch.cuda.is_available = lambda: True
sys.exit(pytest.main(["tests/contract", "tests/ops/gpu", "--collect-only", "-q"] + sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")
def test_every_case_of_the_contract_on_numba_also_runs_on_cuda():
    on_gpu, others = (
        set(run_python("-c", COLLECT, "-m", marks).stdout.splitlines())
        for marks in ("gpu", "not gpu")
    )
    on_numba = {test for test in others if "test_sets.py" in test and "numba" in test}
    assert len(on_numba) > 100
    for place in "triton", "torch-cuda":
        assert {test.replace("numba", place) for test in on_numba} <= on_gpu
    assert not [test for test in others if "torch-cuda" in test]
    assert not [test for test in on_gpu if "numba" in test]
    assert any("gpu/test_attend.py" in test for test in on_gpu)
