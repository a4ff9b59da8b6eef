"""The benchmarks of large sets, on small ones. No test depends on a time."""

import numpy as np
import pytest

from benchmarks import large_sets, sketch
from benchmarks.large_sets import CHUNKS, ONE_SHOT
from benchmarks.workloads import WORKLOADS, Workload

ARGUMENTS = ["--pools", "PSWE", "--sizes", "40", "400", "--fits", "40"]


@pytest.fixture(autouse=True)
def _tiny(monkeypatch, set_threads):
    set_threads(1)
    monkeypatch.setattr(large_sets, "CHANNELS", 8)
    monkeypatch.setattr(large_sets, "CHUNK", 25)
    monkeypatch.setattr(large_sets, "peak_megabytes", lambda work: work() or 1.0)
    monkeypatch.setattr(sketch, "SIZES", [30, 1000])
    monkeypatch.setitem(WORKLOADS, "slide", Workload(lambda _: np.array([99]), 99, 1, channels=8))


def test_ratios_and_their_targets():
    keys = [("PMA", ONE_SHOT, 10), ("PMA", CHUNKS, 10), ("PMA", CHUNKS, 99)]
    seconds = dict(zip(keys, np.array([[2.0], [3], [90]]), strict=True))
    megabytes = dict(zip(keys, np.array([[500.0], [40], [70]]), strict=True))
    figures = large_sets.ratios(seconds, megabytes, [10, 99])
    assert [(figure.value, figure.missed) for figure in figures] == [(30, True), (1.5, False)]


def test_tables_and_plot(tmp_path, capsys):
    assert large_sets.main([*ARGUMENTS, "--plot", str(tmp_path / "plot.png")]) in (0, 1)
    out = capsys.readouterr().out
    assert "| chunks, 400 |" in out
    assert "one shot, 400" not in out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_no_time_is_reported_for_a_wrong_result(monkeypatch, capsys):
    original = large_sets.pool_chunks
    monkeypatch.setattr(
        large_sets, "pool_chunks", lambda pool, x, *rest: original(pool, x[:1], *rest)
    )
    assert large_sets.main(ARGUMENTS) == 2
    assert capsys.readouterr().out == ""


def test_the_sketch_needs_no_calibration_beside_a_few_outliers(capsys):
    assert sketch.main(["--rounds", "1"]) in (0, 1)
    assert "| 99 reference points |" in capsys.readouterr().out
    errors = [figure.value for figure in sketch.errors() if figure.row.startswith("Error")]
    assert len(errors) == 2 * len(sketch.DATA)
    assert all(0 < error < 2 for error in errors)
