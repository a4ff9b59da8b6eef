"""Compiled and exported operators are right on sets that they were not traced with."""

import io

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch_geometric.nn import GIN

from pyg_setpool import FSPoolAggregation, PSWEAggregation, UMBCAggregation, use_backend
from tests.contract.operators import CHANNELS, MODULES, OPERATORS, PLACES, UNWEIGHTED
from tests.helpers import OLD_TORCH, make_sets, run_python, with_gradients

pytestmark = pytest.mark.integration

FIRST = [3, 0, 9, 2, 1, 6]
# Across every size at which the eager code changes its layout or its order of multiplication.
# All stay within 4,096 rows, beyond which torch's CPU compiler recompiles any sum over the rows.
OTHERS = [[6, 9, 0, 0, 3, 3], [1, 1], [2] * 300, [700, 0, 1, 2900], [40] * 3]
# The cases that CI runs.
COMPILED = {
    "numba": ("fsw", "pswe", "streaming_pswe", "sse", "sab"),
    "torch": ("pswe-linear", "gated_attention"),
}
EXPORTED = {
    "numba": ("fspool", "learned_quantile", "fsw", "pswe", "pma", "umbc", "diffem", "sab"),
    "torch": ("pswe-linear",),
}


def every_module(quick):
    cases = [
        pytest.param(name, place, marks=[] if name in quick.get(place, ()) else pytest.mark.slow)
        for name in MODULES
        for place in PLACES
    ]
    return pytest.mark.parametrize(("module", "place"), cases, indirect=True)


@pytest.fixture
def module(request, backend):
    return MODULES[request.param]()


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class ByPtr(torch.nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, x, ptr):
        return self.pool(x, ptr=ptr)

    @staticmethod
    def batch(sizes):
        x, _, ptr = make_sets(sizes, CHANNELS)
        return x, ptr


class ByIndex(ByPtr):
    def forward(self, x, index, y):
        return self.pool(x, index, dim_size=y.size(0))

    @staticmethod
    def batch(sizes):
        return *make_sets(sizes, CHANNELS, shuffle=True)[:2], torch.zeros(len(sizes))


def assert_same_pass(traced, model, sizes):
    batch = model.batch(sizes)
    expected = with_gradients(model(*batch), batch[0], model)
    assert_close(with_gradients(traced(*batch), batch[0], model), expected, rtol=1e-8, atol=1e-8)


def export(model, sizes):
    batch, file = model.batch(sizes), io.BytesIO()
    shapes = [{0: Dim.AUTO}] * len(batch)
    torch.export.save(torch.export.export(model, batch, dynamic_shapes=tuple(shapes)), file)
    return io.BytesIO(file.getvalue())


@every_module(COMPILED)
@pytest.mark.parametrize(
    ("compiler", "wrap"),
    [
        ("aot_eager", ByPtr),
        pytest.param("aot_eager", ByIndex, marks=pytest.mark.slow),
        pytest.param("inductor", ByIndex, marks=pytest.mark.slow),
    ],
)
def test_one_compilation_serves_all_sizes(module, compiler, wrap):
    model = wrap(module)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    assert_same_pass(compiled, model, FIRST)
    with torch.compiler.set_stance("fail_on_recompile"):
        for sizes in OTHERS:
            assert_same_pass(compiled, model, sizes)


@every_module(EXPORTED)
@pytest.mark.parametrize("wrap", [ByIndex, pytest.param(ByPtr, marks=pytest.mark.slow)])
def test_a_saved_program_runs_on_other_sizes(module, wrap):
    model = wrap(module)
    loaded = torch.export.load(export(model, FIRST)).module()
    # Through ptr, torch takes a program for several sets to be for at least two.
    for sizes in [*OTHERS, [0, 0], [0, 1], *([[5], [1], [0]] if wrap is ByIndex else [])]:
        batch = model.batch(sizes)
        assert_close(loaded(*batch), model(*batch), rtol=1e-8, atol=1e-8)


class Weighted(ByPtr):
    def forward(self, x, ptr):
        return self.pool(x[:, 1:], ptr=ptr, weight=x[:, 0].relu())

    @staticmethod
    def batch(sizes):
        x, _, ptr = make_sets(sizes, 1 + CHANNELS)
        return x, ptr


@pytest.mark.parametrize(
    ("module", "place"),
    [
        pytest.param(
            name,
            place,
            marks=[] if (name, place) == ("learned_quantile", "numba") else pytest.mark.slow,
        )
        for name in OPERATORS
        for place in PLACES
        if name not in UNWEIGHTED
    ],
    indirect=True,
)
def test_weights_compile_and_export(module):
    model = Weighted(module)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_pass(compiled, model, FIRST)
    loaded = torch.export.load(export(model, FIRST)).module()
    with torch.compiler.set_stance("fail_on_recompile"):
        for sizes in OTHERS:
            assert_same_pass(compiled, model, sizes)
            batch = model.batch(sizes)
            assert_close(loaded(*batch), model(*batch), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("name", ["pswe", "pma"])
@pytest.mark.slow_except(place=["numba"])
def test_a_program_for_one_set(backend, name):
    model = ByPtr(MODULES[name]())
    loaded = torch.export.load(export(model, [9])).module()
    for size in 0, 1, 500:
        batch = model.batch([size])
        assert_close(loaded(*batch), model(*batch))


NEW_PROCESS = """
import sys, torch
batch, expected = torch.load(f"{sys.argv[1]}/case.pt")
for backend in "torch", "numba":
    if backend == "numba":
        import pyg_setpool
    program = torch.export.load(f"{sys.argv[1]}/{backend}.pt2")
    torch.testing.assert_close(program.module()(*batch), expected)
"""


@pytest.mark.parametrize("name", ["fspool", pytest.param("umbc-parallel", marks=pytest.mark.slow)])
def test_a_saved_program_runs_in_a_new_process(name, tmp_path):
    """The reference is plain torch, so its programs run before pyg_setpool is imported."""
    model = ByPtr(MODULES[name]())
    for backend in "torch", "numba":
        with use_backend(backend):
            (tmp_path / f"{backend}.pt2").write_bytes(export(model, FIRST).getvalue())
    batch = model.batch([50, 0, 7])
    torch.save((batch, model(*batch)), tmp_path / "case.pt")
    run_python("-c", NEW_PROCESS, tmp_path)


@pytest.mark.parametrize("encoder", [None, FSPoolAggregation])
@pytest.mark.usefixtures("shapes_from_values")
@pytest.mark.slow_except(place=["numba"], encoder=[FSPoolAggregation])
def test_random_slots_and_slot_dropout_compile(backend, encoder):
    if OLD_TORCH and encoder and backend == "torch":
        pytest.skip("torch 2.8 cannot tell that dropout leaves the encoder some rows")
    encoder = encoder and encoder(CHANNELS)
    pool = UMBCAggregation(CHANNELS, num_slots=4, slot_dropout=0.6, slot_encoder=encoder)
    model = ByPtr(pool.double())
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    batch = model.batch(FIRST)
    for seed in range(8):
        results = []
        for function in compiled, model:
            torch.manual_seed(seed)
            results.append(with_gradients(function(*batch), batch[0], model))
        assert_close(*results)


@pytest.mark.parametrize("place", ["torch", "numba"], indirect=True)
def test_compiled_code_checks_the_sets(backend):
    model = ByPtr(MODULES["fspool"]())
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="never fall"):
        compiled(model.batch([4, 5])[0], torch.tensor([0, 10**9, 9]))


def test_compiled_code_follows_use_backend():
    graphs, pool, x = [], FSPoolAggregation(2), torch.randn(5, 2)
    compiled = torch.compile(
        ByPtr(pool), fullgraph=True, backend=lambda g, _: graphs.append(g.code) or g
    )
    for name in "auto", "torch", "auto":
        with use_backend(name):
            compiled(x, torch.tensor([0, 2, 5]))
    assert ["pyg_setpool.sort_pool" in code for code in graphs] == [True, False]


class GraphClassifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gin, self.pool = GIN(CHANNELS, 8, 2), PSWEAggregation(8, num_ref_points=5)
        self.head = torch.nn.Linear(8, 2)

    def forward(self, x, edge_index, ptr):
        return self.head(self.pool(self.gin(x, edge_index), ptr=ptr))


@pytest.mark.parametrize(
    "place",
    [pytest.param(p, marks=[] if p == "numba" else pytest.mark.slow) for p in PLACES],
    indirect=True,
)
def test_a_compiled_gin_with_pswe_trains_to_the_same_loss(backend):
    def train(compile):
        torch.manual_seed(0)
        model = GraphClassifier().double()
        optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
        forward = torch.compile(model, fullgraph=True, dynamic=True) if compile else model
        for _ in range(40):  # the two classes differ in their spread
            x, index, ptr = make_sets(torch.randint(5, 15, (16,)).tolist(), CHANNELS)
            y, node = torch.arange(16) % 2, torch.arange(len(x) - 1)
            node = node[index[1:] == index[:-1]]
            logits = forward(
                x.detach() * (1 + 2 * y[index, None]), torch.stack([node, node + 1]), ptr
            )
            loss = torch.nn.functional.cross_entropy(logits, y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    compiled, eager = train(True), train(False)
    assert_close(compiled, eager, rtol=1e-5, atol=0)
    assert eager[-5:].mean() < eager[:5].mean() / 2
