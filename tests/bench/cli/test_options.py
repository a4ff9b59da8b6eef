"""Flags, TOML files and Python arguments describe the same runs."""

import json
import random

import numpy as np
import pytest
import torch
from torch_geometric.nn import SAGEConv, aggr
from typer.testing import CliRunner

from pyg_setpool.bench import compare
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.specs import expand
from pyg_setpool_cli.commands import app
from tests.bench.helpers import timeless

CONFIG = """
dataset = ["PATHS"]
backbone = ["gcn"]
pool = ["softmax(t=2|4)"]
seed = [0, 1]
hidden = 8
epochs = 1
folds = 2
batch-size = 16
standardize = false
lr = 1
out = "results"
"""


@pytest.mark.parametrize(
    ("text", "specs"),
    [
        (" Mean , SetTransformer(), Deep_Sets", ["mean", "set_transformer", "deepsets"]),
        ("Learned-Quantile,quantile,LearnedQuantile", ["learned_quantile"] * 3),
        ("gated,streaming-pswe,MBC", ["gated_attention", "streaming_pswe", "sse"]),
        ("umbc(encoder=mbc|gated)", ["umbc(encoder=sse)", "umbc(encoder=gated_attention)"]),
        ("gmt(k=mean_size/2)", ["gmt(k=mean_size/2)"]),
        ("pswe(num_slices = 4 | 8)", ["pswe(slices=4)", "pswe(slices=8)"]),
        (
            "pswe(slices=1|2,quantiles='linear'|barycentric),max",
            [f"pswe(quantiles={q},slices={n})" for n in (1, 2) for q in ("linear", "barycentric")]
            + ["max"],
        ),
        ("sse(slots=[4,2]|3)", ["sse(slots=[4, 2])", "sse(slots=3)"]),
        ("m.n:P(num_a=True,b='x,|)',c='true')", ["m.n:P(b='x,|)',c='true',num_a=true)"]),
    ],
)
def test_specs_have_one_canonical_form(text, specs):
    assert list(map(str, expand(text))) == specs
    assert expand(",".join(specs)) == expand(text)


def test_options_reach_the_pool():
    pool, width = make_pool("pswe(slices=3,ref-points=5,quantiles=barycentric,freeze=true)", 8, 20)
    assert (width, pool.reference.shape, pool.quantiles) == (3, (3, 5), "barycentric")
    assert not pool.theta.requires_grad
    assert make_pool("sse(slots=[4,2],hidden_channels=3)", 8, 20)[1] == 6
    assert make_pool("sort", 8, 20)[1] == 160
    assert make_pool("torch_geometric.nn:Set2Set(processing_steps=1)", 8, 20)[1] == 16
    assert make_pool("torch_geometric.nn:SortAggregation(k=2)", 8, 20)[1] == 16


def test_flags_toml_and_python_agree(bench, folder, tmp_path, monkeypatch):
    flags = "--backbone gcn --pool softmax(t=2|4) --seed 0,1 --folds 2 --batch-size 16"
    rows = timeless(json.loads(bench(*flags.split(), "--no-standardize", "--json").stdout))
    assert [len(row["scores"]) for row in rows] == [4] * 2
    # An input layer, three convolutions with their norms, and a head of two layers.
    assert rows[0]["parameters"] == (2 + 1) * 8 + 3 * 9 * 8 + 3 * 2 * 8 + 9 * 8 + 9 * 2

    (tmp_path / "grid.toml").write_text(CONFIG, "utf-8-sig", newline="\r\n")
    monkeypatch.chdir(folder)  # the file's paths start from its own folder
    command = ["bench", "--config", "../grid.toml", "--lr", "0.005", "--device", "cpu", "--json"]
    assert timeless(json.loads(CliRunner().invoke(app, command).stdout)) == rows
    assert len(list(tmp_path.glob("results/*.json"))) == 2
    assert timeless(compare("../grid.toml", lr=0.005, device="cpu", out=None)) == rows


def test_the_plain_model_is_reached_by_options(run):
    (row,) = run(
        backbone="gcn(input_layer=false,norm=none,residual=false)", head="linear", epochs=1
    )
    assert (row["model"]["backbone"], row["parameters"]) == ("gcn", 3 * 8 + 9 * 8 + 9 * 2)


@pytest.mark.parametrize("options", [{"lr_step": 2}, {"tune": "lr_step=1|2"}])
def test_a_step_schedule_replaces_the_default_one(run, options):
    assert run(epochs=1, **options)[0]["settings"]["schedule"] == "constant"


def test_classes_from_python(run):
    custom, built_in = run(backbone=SAGEConv, pool=[aggr.MeanAggregation, "mean"], folds=2)
    assert custom["pool"] == "torch_geometric.nn.aggr.basic:MeanAggregation"
    assert custom["scores"] == built_in["scores"]
    assert custom["mean"] > 0.8


def test_numpy_scalars_and_none_are_accepted():
    given = {"epochs": np.int64(3), "lr": np.float32(0.5), "weight_decay": 1, "head": None}
    stored = parse_options(None, given).grid[0].stored()
    assert json.dumps([stored[name] for name in given]) == '[3, 0.5, 1.0, "mlp"]'


def test_a_call_leaves_the_process_as_it_was(run, set_threads, capsys):
    set_threads(2)
    before = torch.get_rng_state(), random.getstate()
    with torch.no_grad():
        (row,) = run(epochs=1)
    assert (row["threads"], row["problems"], torch.get_num_threads()) == (1, [], 2)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = [1]", "Did you mean 'seed'"),
        ("epochs = '3'", "`epochs` .* integer"),
        ("epochs = 2.5", "`epochs` .* integer"),
        ("epochs = true", "`epochs` .* integer"),
        ("standardize = 1", "`standardize` 1: .* boolean"),
        ("out = 3", "a path"),
        ("pool = []", "`pool` is empty"),
        ("dataset = []", "`dataset` is empty"),
        ("pool = [3]", "a name or a class"),
        ("save = true", "`save` needs"),
        ("epochs = 1\npool = mean", "line 2"),
    ],
)
def test_mistakes_in_a_config(tmp_path, text, message):
    (tmp_path / "grid.toml").write_text(text)
    with pytest.raises(BenchError, match=message):
        compare(tmp_path / "grid.toml")
