"""`bench`, `report` and `predict` give a row the same number."""

import re
import shutil

import pytest
from typer.testing import CliRunner

from pyg_setpool.bench import predict, report
from pyg_setpool_cli.commands import app

SAVE = "--save", "--folds", "2", "--layers", "1"


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def printed_rows(result):
    """Returns the pools in the printed tables, by row number."""
    return {int(n): pool for n, pool in re.findall(r"(?m)^ +(\d+) +([a-z]\S*) ", result.stdout)}


def predictions(run, row):
    return predict(run, "PATHS", row=row, quiet=True)


def test_a_row_keeps_the_number_that_bench_printed(bench, tmp_path):
    assert printed_rows(bench(*SAVE, "--pool", "sum,mean", "--out", "out")) == {1: "sum", 2: "mean"}
    unsaved = bench(*SAVE[1:], "--pool", "multi", "--out", "out")
    assert printed_rows(unsaved) == {3: "multi"}
    assert printed_rows(bench(*SAVE, "--pool", "max,sum", "--out", "out")) == {4: "max", 1: "sum"}

    expected = {1: "sum", 2: "mean", 3: "multi", 4: "max"}
    assert printed_rows(command("report", "out", "--no-plots")) == expected
    assert [row["pool"] for row in report("out", plots=False)] == list(expected.values())
    found = [predictions("out", number) for number in (1, 2, 4)]
    assert found == [predictions("out", pool) for pool in ("sum", "mean", "max")]
    assert found[0] != found[1] != found[2] != found[0]
    with pytest.raises(ValueError, match=r"Row 3 .* no saved weights.*`save`"):
        predictions("out", 3)
    for row in None, 5:
        with pytest.raises(ValueError, match=r"(?s)1: .*sum.*2: .*mean.*3: .*multi.*4: .*max"):
            predictions("out", row)

    shutil.rmtree(next(tmp_path.glob("out/folds/*-mean-*")))
    assert predictions("out", 4) == found[2]


def test_runs_in_subfolders_are_numbered_together(bench):
    bench(*SAVE, "--pool", "sum", "--out", "all/a")
    bench(*SAVE, "--pool", "max", "--out", "all/b.json")
    numbers = printed_rows(command("report", "all", "--no-plots"))
    assert numbers == {1: "max", 2: "sum"}
    assert predictions("all", 1) == predictions("all/b.json", 1)
    assert predictions("all", 2) == predictions("all/a", 1)
    # No number is shown that `predict` could not take.
    assert printed_rows(command("report", "all/a", "all/b.json", "--no-plots")) == {}
