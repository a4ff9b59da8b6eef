"""Sets that three ranks share on loopback, one holding nothing, give one process's results."""

import datetime
import multiprocessing
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from pyg_setpool import (
    FSPoolAggregation,
    PMAAggregation,
    merge_across_ranks,
    pool_chunks,
    use_backend,
)
from tests.helpers import make_sets
from tests.streaming.models import Model, assert_same, cut, loss, results

pytestmark = pytest.mark.skipif(
    sys.platform == "win32", reason="gloo's loopback interface has no fixed name"
)
STEPS = [[0, 30, 7], [5, 32, 0], [0, 37, 0]]  # how many elements each rank holds
RUNS = [("umbc", "update"), ("pswe", "update"), ("umbc", "chunks"), ("pswe", "chunks")]


class Sharded(Model):
    def forward(self, x, index, method):
        if method == "chunks":
            chunks = cut(x, index, 8) if len(x) else []
            return super().forward(chunks, 3, group=dist.group.WORLD)
        state = merge_across_ranks(self.pool, self.pool.init_state(3))
        state = self.pool.update(state, self.encoder(x), index)
        return self.head(self.pool.finalize(merge_across_ranks(self.pool, state)))


def _problem(name):
    torch.manual_seed(0)
    x, index, _ = make_sets([30, 0, 7], 3, shuffle=True)
    return Sharded(name), x.detach(), index


def _train(rank, name, method):
    model, x, index = _problem(name)
    wrapped, outs = DistributedDataParallel(model, bucket_cap_mb=1e-3), []
    for step, sizes in enumerate(STEPS):
        torch.manual_seed(step)
        outs.append(wrapped(*cut(x, index, sizes)[rank][:2], method))
        loss(outs[-1]).backward()
    return [torch.stack(outs).detach(), *(p.grad for p in model.parameters())]


def _forces(model, out, x):
    (force,) = torch.autograd.grad(loss(out), x, create_graph=True)
    return [force.detach(), *torch.autograd.grad(force.square().sum(), model.encoder[-1].weight)]


def _without_ddp(rank):
    """Rank 0 never calls update. Ranks 1 and 2 draw other slots than it, and form a group."""
    model, x, index = _problem("sse")
    pool, (x, index, _) = model.pool, cut(x, index, STEPS[0])[rank]
    group, found = dist.new_group([1, 2]), {}

    def run(group):
        torch.manual_seed(rank > 0)
        state = pool.init_state(3)
        state = pool.update(state, model.encoder(x), index) if rank else state
        return model.head(pool.finalize(merge_across_ranks(pool, state, group)))

    found["idle"] = results(pool, lambda: run(None))
    if rank > 0:
        x.requires_grad_()
        found["forces"] = _forces(model, run(group), x)
    return found


WEIGHT = torch.linspace(-2, 2, 37, dtype=torch.float64).relu()


@use_backend("torch")  # or each rank would compile the weighted kernels
def _weighted(rank, name):
    """Rank 0 has nothing, and only rank 1 has weights."""
    model, x, index = _problem(name)
    weight = WEIGHT[:30].clone().requires_grad_()
    chunk = cut(x, index, STEPS[0])[rank]._replace(weight=weight if rank == 1 else None)
    chunks, inputs = [chunk] if rank else [], [weight] if rank == 1 else []
    return results(model, lambda: Model.forward(model, chunks, 3, group=dist.group.WORLD), *inputs)


def _errors(rank):
    def message(pool, state):
        with pytest.raises((TypeError, ValueError)) as caught:
            merge_across_ranks(pool, state)
        return str(caught.value)

    def chunks_message(chunks):
        with pytest.raises((TypeError, ValueError)) as caught:
            pool_chunks(pool, chunks, 1, group=dist.group.WORLD)
        return str(caught.value)

    pool, other = _problem("umbc")[0].pool, Model("umbc").pool
    local_pool, x = other if rank == 1 else pool, torch.ones(1, 4).double()
    torch.manual_seed(rank)
    with pytest.raises(TypeError, match="Wrap the model"):
        pool_chunks(pool, [x], 1, DistributedDataParallel(torch.nn.Linear(4, 4)))
    with pytest.raises(TypeError, match=r"Pass pool\.module"):
        pool_chunks(DistributedDataParallel(pool), [x], 1)
    return {
        "source": chunks_message(iter([x]) if rank == 1 else [x]),
        "chunk": chunks_message([x, None] if rank == 1 else [x]),
        "no_grad": torch.set_grad_enabled(rank > 0)(chunks_message)([x]),
        "slots": message(pool, pool.update(pool.init_state(), x)),
        "sets": message(pool, pool.init_state(1 + rank)),
        "parameters": message(local_pool, local_pool.init_state()),
        "state": message(pool, None if rank == 2 else pool.init_state()),
    }


def _work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store, timeout = (folder / "store").as_uri(), datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", store, timeout, rank=rank, world_size=3)
    found = _errors(rank) | _without_ddp(rank)
    found |= {run: _train(rank, *run) for run in RUNS}
    found |= {("weighted", name): _weighted(rank, name) for name in ("pswe", "sse")}
    torch.save(found, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    multiprocessing.set_forkserver_preload(["pyg_setpool"])  # so that it is imported only once
    torch.multiprocessing.start_processes(_work, (folder,), 3, start_method="forkserver")
    return [torch.load(folder / f"{rank}.pt") for rank in range(3)]


def test_ddp_gives_the_outputs_and_gradients_of_one_process(ranks):
    for name, method in RUNS:
        model, x, index = _problem(name)
        outs = []
        for step in range(len(STEPS)):
            torch.manual_seed(step)
            outs.append(model.one_shot(x, index, 3))
            loss(outs[-1]).backward()
        expected = [torch.stack(outs).detach(), *(p.grad for p in model.parameters())]
        assert_same({name: [found[name, method] for found in ranks]}, {name: [expected] * 3})


def test_a_rank_that_never_updates_takes_part(ranks):
    model, x, index = _problem("sse")
    out, *grads = results(model.pool, lambda: model.one_shot(x, index, 3), seed=1)
    outs, *rank_grads = zip(*(found["idle"] for found in ranks), strict=True)
    assert_same(list(outs), [out] * 3)
    assert_same([sum(each) / 3 for each in rank_grads], grads)


@pytest.mark.parametrize("name", ["pswe", "sse"])
def test_ranks_with_and_without_weights_merge(ranks, name):
    model, x, index = _problem(name)
    weight = WEIGHT.masked_fill(torch.arange(37) >= 30, 1).requires_grad_()
    out, *grads, weight_grad = results(
        model, lambda: model.one_shot(x, index, 3, weight=weight), weight
    )
    found = [each["weighted", name] for each in ranks]
    assert_same(found[1][-1], 3 * weight_grad[:30])
    outs, *rank_grads = zip(*found, strict=False)
    assert_same(list(outs), [out] * 3)
    assert_same([sum(each) / 3 for each in rank_grads], grads)


def test_second_derivatives_in_a_smaller_group(ranks):
    model, x, index = _problem("sse")
    torch.manual_seed(1)
    force, grad = _forces(model, model.one_shot(x.requires_grad_(), index, 3), x)
    forces, grads = zip(*(found["forces"] for found in ranks[1:]), strict=True)
    assert_same([torch.cat(forces), sum(grads)], [2 * force, 4 * grad])  # two ranks, two losses


def test_all_ranks_raise_together(ranks):
    for rank, found in enumerate(ranks):
        assert "merge_across_ranks(pool, pool.init_state(dim_size))" in found["slots"]
        assert "same operator, mode and dim_size" in found["sets"]
        assert "same parameters" in found["parameters"]
        assert ("got NoneType" if rank == 2 else "rank 2's error") in found["state"]
        assert ("one-use" if rank == 1 else "rank 1's error") in found["source"]
        assert ("got NoneType" if rank == 1 else "rank 1's error") in found["chunk"]
        assert "on all ranks or on none" in found["no_grad"]


def test_it_needs_a_process_group_and_a_pool_that_streams():
    pool = PMAAggregation(4)
    with pytest.raises(RuntimeError, match="init_process_group"):
        merge_across_ranks(pool, pool.init_state())
    with pytest.raises(TypeError, match="slot_encoder"):
        merge_across_ranks(FSPoolAggregation(4), pool.init_state())
