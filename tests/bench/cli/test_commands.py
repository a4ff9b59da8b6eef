import json

import pytest
from typer.testing import CliRunner

from pyg_setpool.bench.run.training import Trainer
from pyg_setpool_cli.commands import app
from tests.bench.helpers import QUICK, timeless
from tests.data.samples import paths, write_tu

LEARN = [
    "--epochs",
    "12",
    "--lr",
    "0.02",
    "--folds",
    "2",
    "--protocol",
    "paper",
    "--standardize",
    "--layers",
    "2",
    "--json",
]


def test_the_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = *QUICK, "--folds", "2", "--batch-size", "1024", "--json"
    result = CliRunner().invoke(app, ["bench", *flags], catch_exceptions=False)
    rows = json.loads(result.stdout)
    assert [row["pool"] for row in rows] == ["mean", "sum", "max", "learned_quantile", "pswe"]
    for row in rows:
        assert (row["dataset"], row["backbone"], row["protocol"]) == ("digits", "gcn", "fair")
        assert (row["num_graphs"], row["metric"], len(row["scores"])) == (1797, "accuracy", 2)
        assert f"{100 * row['mean']:.1f}" in result.stderr
        assert row["model"]["backbone"] == "gcn(input_layer=true,norm=batch,residual=true)"
        assert row["settings"].items() >= {"head": "mlp", "schedule": "cosine"}.items()
    assert "(majority class)" in result.stderr
    for text in ("1797 graphs", "attributes, 3 wide, standardized", "Backend: numba", "left"):
        assert text in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_row_learns_and_does_not_depend_on_the_other_rows(bench):
    flags = *LEARN, "--backbone", "gin(norm=layer)"
    _, row = json.loads(bench(*flags, "--pool", "mean, PSWE,mean").stdout)
    (alone,) = json.loads(bench(*flags, "--pool", "pswe").stdout)
    assert row["mean"] > 0.8
    assert timeless(alone) | {"difference": 0} == timeless(row) | {"difference": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        # Batch norm's running statistics need more than 12 steps.
        "--backbone gcn,gat,gin --pool mean,sum,max,fspool,pswe --batch-size 8 --layers 3",
        "--backbone isab --pool pma",
        "--backbone mlp(input_layer=false) --pool sse,umbc,diffem,softmax,attentional,set2set,sort,"
        "set-transformer,gmt,streaming-pswe(bins=32)",
    ],
)
def test_every_backbone_and_pool_learns(bench, flags):
    rows = json.loads(bench(*LEARN, *flags.split()).stdout)
    assert min(row["mean"] for row in rows) > 0.8


@pytest.mark.parametrize(
    ("flags", "standardize", "optimistic"),
    [
        ([], True, False),
        (["--no-standardize"], False, False),
        (["--protocol", "paper"], False, True),
        (["--protocol", "paper", "--standardize"], True, True),
    ],
)
def test_protocol_defaults_and_labels(bench, tmp_path, flags, standardize, optimistic):
    result = bench(*flags, "--out", "new/rows.json")
    (row,) = json.loads((tmp_path / "new/rows.json").read_text())
    assert row["settings"]["standardize"] == ("standardized" in result.stdout) == standardize
    assert row["optimistic"] == ("optimistic" in result.stdout) == optimistic


def test_other_settings_or_data_never_overwrite_a_result(bench, tmp_path):
    write_tu(tmp_path / "other", "PATHS", paths([1, 0] * 15))
    printed = []
    for flags in ([], ["--seed", "1"], ["--features", "degree"], ["--dataset", "other"]):
        printed += json.loads(bench("--out", "out", "--json", *flags).stdout)
    stored = [json.loads(path.read_text()) for path in tmp_path.glob("out/*.json")]
    assert sorted(stored, key=str) == sorted(printed, key=str)
    assert (printed[2]["settings"]["features"], printed[2]["num_features"]) == ("degree", 300)
    assert printed[0]["format_version"] == 3
    assert "torch" in printed[0]["versions"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pool", "mean,My_psew"], "--pool 'My_psew'. Choose from learned_quantile, fspool"),
        (["--pool", "pswe(slice=4)"], "no option 'slice'. Choose from slices, ref_points"),
        (["--pool", "mean(slices=4)"], "It takes none"),
        (["--pool", "pswe(slices=4"], "brackets"),
        (["--pool", "pswe(slices)"], "as in slices=16|64"),
        (["--pool", "pswe(slices=1,slices=2)"], "each option once"),
        (["--pool", "pswe(slices=1+)"], "Cannot read the value"),
        (["--pool", "pswe(slices=4|0)"], "Cannot build gcn with pswe(slices=0)"),
        (["--pool", "pswe(quantiles=cubic)"], "barycentric"),
        (["--pool", "nowhere:Pool"], "Cannot load nowhere:Pool"),
        (["--pool", "tests.bench.custom_pools:Flat"], "must return [sets, width]"),
        (["--backbone", "gcn(heads=2)"], "has no option 'heads'"),
        (["--pool", "umbc(encoder=No_pool)"], "Unknown pool 'No_pool'"),
        (["--backbone", "Graph_SAGE"], "Unknown --backbone 'Graph_SAGE'"),
        (["--seed", "0,-1"], "--seed takes integers"),
        (["--jobs", "0"], "Invalid --jobs 0"),
        (["--config", "absent.toml"], "Cannot read absent.toml"),
        (["--pool", ","], "--pool is empty"),
        (["--protocol", "best"], "'fair' or 'paper'"),
        (["--features", "colour"], "Unknown --features 'colour'"),
        (["--features", "labels"], "--features labels"),
        (["--dataset", "PATHS,NOPE"], "Unknown dataset 'NOPE'"),
        (["--dataset", "PATHS,[/b].zip"], "[/b].zip does not exist"),
        (["--dataset", "PATHS,broken"], "TOY_A.txt, line 1"),
        (["--folds", "31"], "--folds 30 or fewer"),
        (["--folds", "1"], "--folds must be at least 2"),
        (["--batch-size", "0"], "Invalid --batch-size 0"),
        (["--lr", "nan"], "Invalid --lr nan"),
        (["--device", "cuda:99"], "--device auto"),
        (["--device", "meta"], "--device auto"),
        (["--out", "broken/TOY_A.txt"], "Cannot write to"),
        (["--out", "rows.csv"], "Results are JSON"),
        (["--out", "folder.json"], "it is a folder"),
    ],
)
def test_mistakes_give_one_message_before_training(bench, tmp_path, monkeypatch, flags, message):
    write_tu(tmp_path / "broken", A="1, 99\n")
    (tmp_path / "folder.json").mkdir()
    monkeypatch.setattr(Trainer, "run_epoch", lambda *args: pytest.fail("training began"))
    result = bench("--json", "--out", "out", *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_three_graphs_with_an_awkward_name(bench, tmp_path):
    name = "[bold]é, x"
    write_tu(tmp_path / name, name, A="")
    result = bench("--dataset", name, "--pool", "pswe", "--out", "out")
    assert result.exit_code == 0
    assert result.stdout.partition("\n")[2].count(name) == 3  # summary, progress bar and table
    assert "than folds" in result.stdout
    assert "no edges" in result.stdout
