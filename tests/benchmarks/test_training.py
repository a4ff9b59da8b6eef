"""The training benchmark's machinery, on a tiny dataset. No test depends on a time."""

import pytest

from benchmarks import plain_training, training
from tests.data.samples import paths, write_zip


@pytest.fixture
def arguments(tmp_path, set_threads):
    write_zip(tmp_path / "TOY.zip", base=paths([0, 1] * 15))
    return ["--root", str(tmp_path), "--dataset", "TOY", "--hidden", "8", "--rounds", "1"]


@pytest.mark.parametrize("features", ["attributes", pytest.param("degree", marks=pytest.mark.slow)])
def test_the_plain_script_has_our_model(arguments, tmp_path, capsys, features):
    if features == "degree":
        files = paths([0, 1] * 15)
        del files["node_attributes"]
        write_zip(tmp_path / "TOY.zip", base=files)
    assert training.main(["epochs", *arguments]) in (0, 1)
    assert "| Ours, PSWE / Plain, PSWE set by set |" in capsys.readouterr().out


def test_no_time_is_reported_when_the_models_differ(arguments, monkeypatch, capsys):
    correct = plain_training.pswe_by_set
    monkeypatch.setattr(plain_training, "pswe_by_set", lambda *args: 1.5 * correct(*args))
    assert training.main(["epochs", *arguments]) == 2
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_whole_commands_are_timed_and_their_memory_measured(arguments, capsys):
    assert training.main(["jobs", "reddit", *arguments]) in (0, 1)
    cells = dict(line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:])
    assert 0.1 < float(cells["Peak gigabytes in training"].split()[0]) < 10
    assert "--jobs 1 / --jobs 2" in cells
