import pytest

from benchmarks import gpu_counts

pytestmark = pytest.mark.emulated
ARGUMENTS = ["--pool", "FSPool", "--workload", "molecules"]


@pytest.mark.parametrize(("limit", "status"), [(10**6, 0), (1, 1)])
def test_the_exit_status_follows_the_targets(limit, status, monkeypatch, capsys):
    monkeypatch.setitem(gpu_counts.SORT_TARGETS, "molecules", (limit, limit))
    assert gpu_counts.main(ARGUMENTS) == status
    page = capsys.readouterr().out
    assert (page.count("| FSPool |"), page.count("missed")) == (5, 2 * status)


def test_no_count_is_reported_for_a_wrong_result(monkeypatch, capsys):
    run_pass = gpu_counts.run_pass
    monkeypatch.setattr(
        gpu_counts, "run_pass", lambda pool, x, *a, **k: run_pass(pool, -x, *a, **k)
    )
    assert gpu_counts.main(ARGUMENTS) == 2
    assert not capsys.readouterr().out
