"""A captured training step replays on other set sizes, and nothing synchronises with the host."""

import pytest
import torch

from tests.contract.operators import CHANNELS, OPERATORS
from tests.helpers import assert_near, make_sets

pytestmark = pytest.mark.gpu


def step(pool, x, ptr):
    out = pool(x, ptr=ptr)
    return [out.detach(), *torch.autograd.grad(out.sin().sum(), [x, *pool.parameters()])]


def test_a_captured_step_replays_on_other_sets(name):
    pool = OPERATORS[name].build().cuda()
    x, _, ptr = (tensor.detach().cuda() for tensor in make_sets([3, 0, 5000, 200], CHANNELS))
    x.requires_grad_()
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(pool, x, ptr)  # compiles and checks the kernels
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):  # which raises at any synchronisation
        captured = step(pool, x, ptr)

    ptr.copy_(make_sets([4500, 702, 1, 0], 1)[2])
    x.detach().normal_()
    graph.replay()
    assert_near(captured, step(pool, x, ptr), 1e-9, least=1)
