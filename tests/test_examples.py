"""The examples run, on their own data and on a path, and a full run learns."""

import re
import runpy
import sys

import numpy as np
import pytest

from tests.data.media import TETRAHEDRON, grey, write, zipped
from tests.data.samples import paths, write_tu
from tests.helpers import ROOT, run_python

# For each example, a check of the percentages or decimals that it prints, in order.
FULL_RUNS = {
    "graph_classification": lambda mean, pswe: mean < 65 and pswe > 90,
    "sage_aggregation": lambda mean, fspool: mean < 65 and fspool > 90,
    "point_cloud_classification": lambda mean, pswe: mean > 45 and pswe > 90,
    "image_classification": lambda mean, pswe: min(mean, pswe) > 85,
    "clustering_mixtures": lambda truth, model, single, at_once, streamed: (
        truth > model > single + 0.2 and abs(at_once - streamed) < 1e-3
    ),
    "streaming": lambda *scores: scores[-2] > 85 and scores[-1] < 1e-3,
}


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def figures(out):
    return [float(n) for n in re.findall(r"\d+(?=%)|-?\d+\.\d+(?:e[-+]\d+)?$", out, re.MULTILINE)]


@pytest.mark.parametrize("name", list(FULL_RUNS))
def test_two_steps(run, name):
    out = run(name, "--steps", 2)
    assert re.search("generated|digits", out, re.IGNORECASE)
    assert len(figures(out)) >= 2
    assert "nan" not in out


@pytest.mark.slow
@pytest.mark.parametrize("name", list(FULL_RUNS))
def test_full_run(run, name):
    out = run(name)
    assert FULL_RUNS[name](*figures(out)), out


def tu(folder):
    return write_tu(folder, base=paths([-1, 1] * 6))


def tu_zip(folder):
    files = paths([-1, 1] * 6)
    return zipped(write_tu(folder, base=files, node_labels=files["graph_indicator"]))


def npz(folder):
    points = np.random.default_rng(0).normal(size=(40, 20, 3))
    np.savez(folder.with_suffix(".npz"), points=points, labels=["a", "b"] * 20)
    return folder.with_suffix(".npz")


def meshes(folder):
    pytest.importorskip("trimesh")
    return write(folder, {f"{c}/{s}/1.off": TETRAHEDRON for c in "ab" for s in ("train", "test")})


def pictures(folder):
    return zipped(write(folder, {f"{i % 2}/{i}.PNG": grey(i, 8, 8 + i) for i in range(10)}))


def table(folder):
    rows = "".join(f"p{i},{i},{i * i % 7}\n" for i in range(20))
    return write(folder, {"points.csv": "name,x,y\n" + rows}) / "points.csv"


@pytest.mark.parametrize(
    ("name", "make", "expected"),
    [
        ("graph_classification", tu, "8 training and 4 test"),
        ("graph_classification", tu_zip, "8 training and 4 test"),
        ("sage_aggregation", tu_zip, "FSPool"),
        ("point_cloud_classification", npz, "PSWE"),
        ("point_cloud_classification", meshes, "2 training and 2 test"),
        ("image_classification", pictures, "8 training and 2 test"),
        ("clustering_mixtures", table, "8 points at a time"),
        ("streaming", npz, "30 training and 10 test"),
    ],
)
def test_a_path(run, tmp_path, name, make, expected):
    path = make(tmp_path / "own")
    out = run(name, path, "--steps", 2)
    assert str(path) in out
    assert expected in out
    assert "nan" not in out.replace(str(path), "")


def test_the_picture(run, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    run("clustering_mixtures", "--steps", 2, "--plot", tmp_path / "clusters.png")
    assert image.imread(tmp_path / "clusters.png").std() > 0.05


def test_the_nearest_clouds(run, tmp_path):
    assert figures(run("nearest_clouds"))[1] > 90
    assert "8 queries among 32 clouds" in run("nearest_clouds", npz(tmp_path / "own"))


@pytest.mark.integration
def test_an_exported_model_is_served_without_torch(run, tmp_path):
    pytest.importorskip("onnxruntime")
    path, script = tmp_path / "model.onnx", ROOT / "examples" / "onnx_serve.py"
    assert figures(run("onnx_export", path))[0] > 90
    code = "import runpy, sys; sys.modules.update(torch=None, pyg_setpool=None)"
    assert (
        figures(run_python("-c", f"{code}; runpy.run_path({str(script)!r})", path).stdout)[0] > 90
    )


def test_texts_through_a_tiny_language_model(run, tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "card", "account", "good", "bad"]
    write(tmp_path, {"vocab.txt": "\n".join(words)})
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **sizes)).save_pretrained(tmp_path)
    assert "180 generated texts in 3 classes" in run(
        "text_classification", "--model", tmp_path, "--epochs", 1
    )
    rows = "".join(f'"card {n}, {word}",{word}\n' for n in range(40) for word in ("good", "bad"))
    path = write(tmp_path, {"texts.csv": "text,category\n" + rows}) / "texts.csv"
    out = run("text_classification", path, "--model", tmp_path, "--epochs", 25)
    scores = [float(score) for score in re.findall(r"([\d.]+)%", out)]
    assert (len(scores), min(scores) > 90) == (3, True), out
