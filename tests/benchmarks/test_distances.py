import pytest

pytest.importorskip("ot")

from benchmarks import distances


def test_more_quantiles_come_closer_to_pot(set_threads, capsys):
    distances.main(["--sets", "6", "--pairs", "10"])
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[4:]]
    few, many, _ = (float(row[-2]) for row in rows)
    assert many < few < 5
