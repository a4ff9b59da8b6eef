"""Compiles the kernels for the H100, and in the slow tests for the A100."""

import re
from functools import partial

import pytest
import torch

from pyg_setpool import FSPoolAggregation, PMAAggregation, use_backend
from tests.ops.gpu.binaries import (
    compiling_for,
    launch_attend,
    launch_few_queries,
    launch_sort,
    launch_weighted,
    resources,
)

SORT = {"find_owners", "sort_small", "sort_large", "merge_runs", "sum_spans", "reduce_groups"}
SORT |= {"pool_spans", "pool_backward", "resample_spans", "resample_backward"}
WEIGHTED = {"sum_weights", "scan_spans", "integrate_spans", "sum_spans"}
WEIGHTED |= {"integrate_backward", "finish_weight_gradient", "reduce_groups", "broadcast_groups"}
ATTEND = {"sum_tiles", "merge_tiles", "weights_backward", "rows_backward"}
FEW = {"softmax_tiles", "merge_tiles", "softmax_tiles_backward", "projections_backward"}


@pytest.mark.parametrize("capability", [pytest.param(80, marks=pytest.mark.slow), 90])
@pytest.mark.parametrize(
    ("launch", "names", "dtype", "precision"),
    [
        (launch_sort, SORT, torch.float32, "ieee"),
        (launch_attend, ATTEND, torch.float32, "ieee"),
        (launch_attend, ATTEND, torch.float32, "tf32"),
        (launch_weighted, WEIGHTED, torch.float32, "ieee"),
        (launch_weighted, WEIGHTED, torch.float64, "ieee"),
        (launch_sort, SORT, torch.float64, "ieee"),
        (launch_attend, ATTEND, torch.float64, "tf32"),
        (launch_few_queries, FEW, torch.float32, "ieee"),
        *(
            pytest.param(launch, FEW, dtype, "ieee", marks=pytest.mark.slow)
            for dtype in (torch.float32, torch.float64)
            for channels in (32, 120, 512)  # with the most queries, on one warp and on several
            for launch in [partial(launch_few_queries, channels=channels, heads=8)]
        ),
    ],
)
def test_compiles_without_spills_or_atomics(
    launch, names, dtype, precision, capability, set_precision
):
    set_precision(precision)
    with compiling_for(capability) as built:
        launch(dtype)
    assert {binary.name for binary in built} == names
    for binary in built:
        ptx, used = binary.asm["ptx"], resources(binary)
        assert f".target sm_{capability}" in ptx
        assert (used["STACK"], used["LOCAL"]) == (0, 0), binary.name
        assert not re.search(r"\b(atom|red)\.", ptx)
        assert binary.metadata.shared <= 48 * 1024  # what every GPU has
    has_tf32 = any(".tf32" in binary.asm["ptx"] for binary in built)
    assert has_tf32 == (precision == "tf32" and dtype == torch.float32)


def test_one_binary_handles_all_sizes_settings_and_addresses():
    with compiling_for(90) as built:
        for sizes in [1], [0, 16, 16], [129], [5000, 3] * 8:
            for count, rule in (1, 2), (16, 0), (37, 1):
                launch_sort(torch.float32, sizes, count, count, rule)
                launch_weighted(
                    torch.float32, sizes, count, 1 if rule == 2 else count + 2, 2 + rule
                )
                activation = ["softmax", "slot-exp", "slot-sigmoid"][rule]
                launch_attend(torch.float32, sizes, (min(count, 2), count, count), activation)
    # reduce_groups also adds up the weights, which are in float64.
    assert len({binary.hash for binary in built}) == len(SORT | WEIGHTED | ATTEND) + 1


def test_few_queries_compile_once_per_width():
    with compiling_for(90) as built:
        for sizes in [1], [0, 16, 16], [129], [5000, 3] * 8:
            launch_few_queries(torch.float32, sizes)
    assert len({binary.hash for binary in built}) == len(FEW) + 2  # two kernels serve both pools


@pytest.mark.parametrize("make", [FSPoolAggregation, PMAAggregation])
def test_on_the_cpu_triton_raises_with_the_reason(make):
    with use_backend("triton"), pytest.raises(RuntimeError, match=r"on CUDA.*on cpu.*auto"):
        make(2)(torch.zeros(3, 2))
