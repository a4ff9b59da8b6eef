"""Models are exported unchanged, and ONNX Runtime gives the formulas' values on other sets."""

import math

import pytest
import torch
from torch.export import Dim
from torch_geometric.nn import SAGEConv

from pyg_setpool import pool_dense, sort_sets
from tests.contract.operators import CHANNELS, MODULES, OPERATORS, UNWEIGHTED
from tests.helpers import assert_near, make_sets

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::FutureWarning")]

EXPORTED = [name for name in OPERATORS if name != "streaming_pswe"]
QUICK = "learned_quantile", "fsw"  # also PSWE in the manual, and FSPool and gated attention below
BATCHES = [0, 3, 0, 700, 1, 33, 0], [5, 5], [40], [1], [0, 0], [2] * 300


def some_slow(names, quick):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


class Model(torch.nn.Module):
    def __init__(self, pool, call=lambda pool, x, ptr: pool(x, ptr=ptr)):
        super().__init__()
        self.pool, self.call = pool, call

    def forward(self, inputs):
        return self.call(self.pool, *inputs)


def serve(model, *example, axes=None):
    """A function that runs the exported model in ONNX Runtime."""
    shapes = [dict.fromkeys(free, Dim.DYNAMIC) for free in axes or [[0]] * len(example)]
    inputs = [tensor.detach() for tensor in example]
    program = torch.onnx.export(
        model.eval(), (inputs,), dynamic_shapes=(shapes,), dynamo=True, verbose=False
    )
    proto = program.model_proto
    onnx.checker.check_model(proto)
    assert {node.domain for node in proto.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)

    def run(*tensors):
        pairs = zip(session.get_inputs(), tensors, strict=True)
        feed = {slot.name: tensor.detach().numpy() for slot, tensor in pairs}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


def tied_sets(sizes, **options):
    x, index, ptr = make_sets(sizes, CHANNELS, torch.float32, **options)
    return x.detach().round(decimals=1), index, ptr


def check(name, pool, out, x, index, num_sets):
    with torch.no_grad():
        expected = OPERATORS[name].expected(pool.double(), x.double(), index, num_sets)
    assert out.dtype == torch.float32
    assert_near([out], [expected], 1e-4)


@pytest.mark.parametrize("name", some_slow(EXPORTED, QUICK))
def test_other_sets_give_the_formulas_values(name):
    pool = OPERATORS[name].build(dtype=torch.float32)
    run = serve(Model(pool), *tied_sets([2, 4, 3])[::2])
    for sizes in BATCHES:
        x, index, ptr = tied_sets(sizes)
        check(name, pool, run(x, ptr), x, index, len(sizes))

    x, _, ptr = tied_sets([20, 30, 20])
    clean = run(x, ptr)
    x[25] = math.nan
    out = run(x, ptr)
    assert out[1].isnan().any()
    assert_near([out[::2]], [clean[::2]], 1e-6)
    for bad in [0, 20, 69], [1, 20, 70], [0, 50, 20, 70], [0, 90, 70]:
        with pytest.raises(Exception, match="out of data bounds"):
            run(x, torch.tensor(bad))


@pytest.mark.parametrize(
    "name", some_slow([n for n in EXPORTED if n not in UNWEIGHTED], ["gated_attention"])
)
def test_weights_count_as_copies(name):
    pool, (x, _, ptr) = OPERATORS[name].build(dtype=torch.float32), tied_sets([2, 4, 3])
    model = Model(pool, lambda pool, x, ptr, weight: pool(x, ptr=ptr, weight=weight))
    run = serve(model, x, ptr, torch.ones(len(x)))
    x, index, ptr = tied_sets(BATCHES[0])
    copies = torch.randint(3, index.shape)
    repeated = x.repeat_interleave(copies, 0), index.repeat_interleave(copies)
    check(name, pool, run(x, ptr, copies.float()), *repeated, len(ptr) - 1)
    with pytest.raises(Exception, match="out of data bounds"):
        run(x, ptr, copies - 1.0)


@pytest.mark.parametrize(
    "name", some_slow(["fspool", "pswe", "gated_attention", "pma"], ["fspool"])
)
def test_inside_a_layer_of_pyg(name):
    conv = SAGEConv(CHANNELS, 3, aggr=OPERATORS[name].build(dtype=torch.float32))
    model = Model(conv, lambda conv, x, edges: conv(x, edges))
    run = serve(model, torch.randn(5, CHANNELS), torch.randint(5, (2, 9)), axes=[[0], [1]])
    x, edges = torch.randn(40, CHANNELS), torch.randint(38, (2, 100))
    assert_near([run(x, edges)], [conv(x, edges).detach()], 1e-4)
    with pytest.raises(Exception, match="out of data bounds"):
        run(x, edges.index_put((torch.tensor(1), torch.tensor(0)), torch.tensor(40)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["learned_quantile", "pma"])
def test_a_padded_batch(name):
    pool = OPERATORS[name].build(dtype=torch.float32)
    example = torch.randn(2, 3, CHANNELS), torch.tensor([[1, 1, 1], [1, 1, 0]])
    run = serve(Model(pool, pool_dense), *example, axes=[[0, 1]] * 2)
    x, mask = torch.randn(5, 9, CHANNELS), (torch.arange(9) < torch.arange(5)[:, None] * 2).long()
    x[mask == 0] = math.nan
    check(name, pool, run(x, mask), x[mask == 1], mask.nonzero()[:, 0], 5)
    with pytest.raises(Exception, match="out of data bounds"):
        run(x, 2 * mask)


@pytest.mark.slow
def test_isab():
    layer = MODULES["isab"]().float()
    run = serve(Model(layer), *tied_sets([2, 4, 3])[::2])
    x, _, ptr = tied_sets(BATCHES[0])
    assert_near([run(x, ptr)], [layer(x, ptr=ptr).detach()], 1e-4)


@pytest.mark.parametrize("name", some_slow(["streaming_pswe", "sab"], ["sab"]))
def test_what_cannot_be_exported_says_so(name):
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"cannot be exported to ONNX\. Use"):
        serve(Model(MODULES[name]().float()), *tied_sets([2, 4, 3])[::2])


def test_the_tracing_exporter_raises_and_suggests_dynamo(tmp_path):
    inputs = list(tied_sets([2, 4, 3])[::2])
    with pytest.raises(RuntimeError, match="dynamo=True"):
        torch.onnx.export(
            Model(MODULES["fspool"]().float()), (inputs,), tmp_path / "m", dynamo=False
        )


def test_sorting_puts_nan_behind_infinity():
    x, _, ptr = tied_sets([4, 3])
    run = serve(Model(None, lambda _, x, ptr: sort_sets(x, ptr=ptr)[1]), x, ptr)
    x[0], x[1], x[2] = math.nan, math.inf, torch.finfo(x.dtype).max
    assert run(x, ptr).equal(torch.cat([x[:4].argsort(0), 4 + x[4:].argsort(dim=0, stable=True)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fspool", "gated_attention"])
def test_one_set(name):
    pool = OPERATORS[name].build(dtype=torch.float32)
    run = serve(Model(pool, lambda pool, x: pool(x, dim_size=1)), tied_sets([5])[0])
    for size in 0, 1, 300:
        x, index, _ = tied_sets([size])
        check(name, pool, run(x), x, index, 1)
