"""Tables, plots and TensorBoard logs."""

import re
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt  # comes with rich
from matplotlib.figure import Figure
from typer.testing import CliRunner

from pyg_setpool.bench import report
from pyg_setpool.bench.results.store import Store
from pyg_setpool_cli.commands import app
from tests.bench.custom_pools import Noisy
from tests.bench.helpers import read_csv, read_markdown
from tests.data.media import write

NAME = r"=SUM(1)|<b>*x*</b> [a](b) `c` $\nosuch{$ 50%_#&~^ [/bold] ../é" + "\n\x1b"
SHOWN = NAME[:-2] + r"\n\x1b"


def command(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def odd_names(run, tmp_path):
    """Results in which the dataset and a pool have `NAME`."""
    run(pool="mean,sum", epochs=2, out=tmp_path / "plain")
    for record in Store(tmp_path / "plain").records():
        record["data"]["dataset"] = NAME
        record["settings"]["pool"] = record["settings"]["pool"].replace("sum", f"_{NAME}")
        Store(tmp_path / "out").add(record)
    return tmp_path / "out"


def test_every_format_has_the_rows_numbers(run, tmp_path):
    rows = run(pool="mean,pswe(slices=2|16)", seed="0,1", epochs=1, folds=2, out=tmp_path / "out")
    assert report(tmp_path / "out", plots=False) == rows
    markdown = read_markdown(tmp_path / "out/report")
    latex = (tmp_path / "out/report/results.tex").read_text("utf-8")
    for row, line in zip(rows, read_csv(tmp_path / "out/report/results.csv"), strict=True):
        for key in ("mean", "std", "nll", "ece", "parameters", "epoch_seconds"):
            assert float(line[key]) == row[key]
        score = f"{100 * row['mean']:.1f} ± {100 * row['std']:.1f}"
        assert f"| {row['pool']} | {score} |" in markdown
        assert f"{row['pool']} & {score} &".replace("±", r"$\pm$") in latex
    mean, low, high = (100 * row["difference"][key] for key in ("mean", "low", "high"))
    assert f"| {mean:+.1f} [{low:+.1f}, {high:+.1f}] |" in markdown
    assert float(line["difference_low"]) == row["difference"]["low"]


def test_runs_are_merged_and_distinguished(run, tmp_path):
    run(epochs=1, out=tmp_path / "a")
    run(epochs=1, pool="max", out=tmp_path / "b.json")
    run(epochs=1, pool="max", lr=0.5, out=tmp_path / "a")
    run(epochs=1, protocol="paper", out=tmp_path / "a")
    next(tmp_path.glob("a/folds/*paper*/*fold1.json")).unlink()
    result = command(tmp_path / "a", tmp_path / "b.json", "--out", tmp_path / "new", "--no-plots")
    assert result.exit_code == 0
    text = read_markdown(tmp_path / "new")
    assert re.search(r"\| max \| lr=0.02 \| \S+ ± \S+ \| \S+ \[", text)
    assert re.search(r"\| max \| lr=0.5 \| \S+ ± \S+ \| \|", text)
    assert re.search(r"(?s)protocol paper.*1 fold\(s\) missing.*optimistic", text)


def test_names_stay_text(odd_names):
    result = command(odd_names, "--no-plots")
    assert (result.stdout.count(SHOWN) >= 2, "\x1b" in result.stdout) == (True, False)
    for path in odd_names.rglob("*"):
        assert re.fullmatch(r"\w[\w-]*(\.\w+)?", path.name, re.ASCII)

    tokens = MarkdownIt().enable("table").parse(read_markdown(odd_names / "report"))
    parts = [part for token in tokens for part in token.children or []]
    assert {part.type for part in parts} == {"text"}
    assert parts[0].content.startswith(f"{SHOWN}, 3 stratified folds")
    assert f"_{SHOWN}" in [part.content for part in parts]

    lines = read_csv(odd_names / "report/results.csv")
    assert [line["dataset"] for line in lines] == [f"'{SHOWN}"] * 2

    assert (
        r"\_=SUM(1)\textbar{}\textless{}b\textgreater{}{*}x{*}\textless{}/b\textgreater{}"
        r" {[}a{]}(b)"
        r" `c` \$\textbackslash{}nosuch\{\$ 50\%\_\#\&\textasciitilde{}\textasciicircum{} "
    ) in (odd_names / "report/results.tex").read_text("utf-8")


def test_plots_show_the_rows_under_their_names(odd_names, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: figures.append(f) or save(f, *a, **k))
    mean, _ = report(odd_names)  # as mathtext, the name would raise
    assert [path.read_bytes()[1:4] for path in odd_names.glob("report/*.png")] == [b"PNG"] * 4
    *_, against_time, curves = figures
    point = against_time.axes[0].lines[0].get_xydata()[0]
    assert list(point) == pytest.approx([mean["epoch_seconds"], 100 * mean["mean"]])
    folds = [r for r in Store(odd_names).records() if r["settings"]["pool"] == "mean"]
    last = sum(fold["curves"]["test"]["accuracy"][-1] for fold in folds) / 3
    assert curves.axes[2].lines[0].get_xydata()[-1].tolist() == pytest.approx([2, 100 * last])
    labels = [text.get_text().split() for text in curves.axes[2].get_legend().get_texts()]
    assert labels == [["mean"], f"_{SHOWN}".split()]


def test_plots_show_the_differences_and_the_grid(run, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
    run(backbone="gcn,mlp", pool="mean,max", epochs=1, metric="nll", out=tmp_path)
    rows = {(row["backbone"], row["pool"]): row for row in report(tmp_path, against="max")}
    differences, grid = figures[:2]
    for axes, backbone in zip(differences.axes, ("gcn", "mlp"), strict=True):
        assert [label.get_text() for label in axes.get_yticklabels()] == ["mean", "max"]
        assert axes.get_title("left").startswith(f"{backbone}: against max")
        expected = rows[backbone, "mean"]["difference"]
        _, bar, point, reference = (line.get_xydata().tolist() for line in axes.lines[:4])
        assert bar == [[expected["low"], 0], [expected["high"], 0]]
        assert (point, reference) == ([[expected["mean"], 0]], [[0, 1]])
    means = [[rows[name, pool]["mean"] for name in ("gcn", "mlp")] for pool in ("mean", "max")]
    assert grid.axes[0].images[0].get_array().tolist() == means
    bold = [text.get_position() for text in grid.axes[0].texts if text.get_weight() == "bold"]
    assert bold == list(enumerate(np.argmin(means, axis=0)))


def test_a_missing_extra_is_named_before_training(bench, monkeypatch, epochs):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    result = bench("--out", "out", "--tensorboard")
    assert (result.exit_code, epochs) == (1, [])
    assert result.stderr.count("\n") == result.stderr.count('"pyg-setpool[bench]"') == 1


def test_a_missing_decoder_for_one_image_is_named_before_training(run, tmp_path, monkeypatch):
    codecs = pytest.importorskip("imagecodecs")
    pixels = [np.full((4, 4, 3), n, np.uint16 if n == 7 else np.uint8) for n in range(8)]
    files = {f"{'ab'[n // 4]}/{n}.png": codecs.png_encode(one) for n, one in enumerate(pixels)}
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(ValueError, match=r"imagecodecs.*\[vision\]"):
        run(dataset=write(tmp_path / "set", files), protocol="paper", folds=2)


def test_nothing_to_report(bench, tmp_path):
    assert "holds no folds" in command("absent").stderr
    bench("--out", "out")
    next(tmp_path.glob("out/folds/*/*fold1.json")).write_text("[]")
    assert "fold1.json is damaged" in command("out").stderr


def test_tensorboard_has_each_epoch_once_after_resuming(run, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    options = {"pool": Noisy, "epochs": 2, "folds": 2, "batch_size": 32}
    monkeypatch.setattr(Noisy, "steps", 0)
    monkeypatch.setenv("FAULT", "interrupt 4")
    with pytest.raises(KeyboardInterrupt):
        run(**options, out=tmp_path, tensorboard=True)
    assert len(list(tmp_path.glob("tensorboard/*/*/*"))) == 2  # also of the fold in progress
    run(**options, out=tmp_path, tensorboard=True)
    *folders, mean = sorted(tmp_path.glob("tensorboard/*/*"))
    first, second = (r["curves"]["test"]["nll"] for r in Store(tmp_path).records())
    logged = [
        event.value for event in events.EventAccumulator(str(mean)).Reload().Scalars("test/nll")
    ]
    assert (mean.name, logged) == ("seed0-mean", pytest.approx(np.add(first, second) / 2))
    for record, folder in zip(Store(tmp_path).records(), folders, strict=True):
        log = events.EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        scalars = log.Scalars("validation/nll")
        assert [event.step for event in scalars] == [1, 2]
        assert [e.value for e in scalars] == pytest.approx(record["curves"]["validation"]["nll"])
        (content,) = log.PluginTagToContent("hparams").values()
        settings = parse_session_start_info_plugin_data(content).hparams
        assert (settings["lr"].number_value, settings["dataset"].string_value) == (0.02, "PATHS")


@pytest.mark.parametrize(("seed", "over"), [("0", "folds"), ("0,1", "folds and seeds")])
def test_tables_say_what_the_spread_is(run, tmp_path, seed, over):
    run(epochs=1, folds=2, seed=seed, out=tmp_path)
    note = f"± is the standard deviation over {over}."
    assert note in command(tmp_path, "--no-plots").stdout
    assert note in read_markdown(tmp_path / "report")
