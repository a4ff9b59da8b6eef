"""Two ranks on loopback get the mean of their gradients, also when one has no elements."""

import itertools
import multiprocessing
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from pyg_setpool import use_backend
from tests.contract.operators import CHANNELS, OPERATORS, PLACES
from tests.helpers import make_sets

EMULATED = "cpu", "triton"  # the ranks are new processes, without the emulator
STEPS = [([3, 5], [2, 0]), ([4, 1], [0, 0]), ([2, 2], [7, 1])]  # the set sizes on each rank


def _problem(name, device):
    torch.manual_seed(0)
    with torch.device(device):
        pool = OPERATORS[name].build()
        return pool, [[make_sets(sizes, CHANNELS)[:2] for sizes in step] for step in STEPS]


def _train(rank, folder, names):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    gradients = {}
    for name, (device, backend) in itertools.product(names, PLACES.values()):
        if (device, backend) == EMULATED:
            continue
        pool, steps = _problem(name, device)
        model = DistributedDataParallel(pool)
        for step in steps:
            with use_backend(backend):
                model(*step[rank], dim_size=2).square().sum().backward()
        gradients[name, device, backend] = [parameter.grad for parameter in pool.parameters()]
    torch.save(gradients, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(request, tmp_path_factory):
    """Trains the pools whose tests are selected, all in one pair of processes."""
    selected = [
        item for item in request.session.items if getattr(item, "module", None) is request.module
    ]
    names = sorted({item.callspec.params["name"] for item in selected})
    folder = tmp_path_factory.mktemp("ddp")
    multiprocessing.set_forkserver_preload(["pyg_setpool"])  # so that it is imported only once
    torch.multiprocessing.start_processes(_train, (folder, names), 2, start_method="forkserver")
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.skipif(sys.platform == "win32", reason="gloo's loopback interface has no fixed name")
@pytest.mark.integration
def test_ddp(name, operator, place, ranks):
    if place == EMULATED:
        pytest.skip("the ranks do not use the emulator")
    pool, steps = _problem(name, place.device)
    batches = [batch for step in steps for batch in step]
    loss = sum(operator.expected(pool, x, index, 2).square().sum() for x, index in batches) / 2
    expected = list(torch.autograd.grad(loss, list(pool.parameters())))
    for gradients in ranks:
        assert_close(gradients[(name, *place)], expected)
