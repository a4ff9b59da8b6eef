"""The count of operators and bytes, which depends on no clock."""

import re

import pytest
import torch

from benchmarks.traffic import Tally
from pyg_setpool import SAB
from tests.helpers import run_python


def test_it_counts_what_is_read_and_written():
    x = torch.zeros(10, 4)
    with Tally() as tally:
        x.T[0], x.new_empty(99), x.new_zeros(5), x + x[:1].expand(10, 4)
    assert (tally.operators, tally.bytes) == (3, 4 * (5 + 40 + 4 + 40))


def test_it_looks_inside_our_operators():
    qkv = SAB(4).mab.project(torch.zeros(5, 4), slice(0, 3)).detach()
    ptr = torch.tensor([0, 2, 5])
    with Tally() as tally:
        torch.ops.pyg_setpool.attend_within(qkv, ptr)
    assert tally.operators > 10


def test_the_targets_hold_on_molecules():
    pytest.importorskip("triton", "3.6", reason="Triton comes with torch's CUDA build for Linux")
    table = run_python("-m", "benchmarks.traffic", "molecules", TRITON_INTERPRET="1").stdout
    cells = {
        name: (int(n), float(b)) for name, n, b in re.findall(r"\| (.*) \| (\d+), ([\d.]+)", table)
    }
    for name, (operators, passes) in {"FSPool": (60, 8), "PMA": (120, 20)}.items():
        assert cells[name][0] <= operators < cells[f"{name}, reference"][0]
        assert cells[name][1] <= passes < cells[f"{name}, reference"][1]
