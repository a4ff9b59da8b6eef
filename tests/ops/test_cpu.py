import gc
import platform
import re
import threading

import pytest
import torch
from numba.core import caching
from numba.core.errors import TypingError

from pyg_setpool import FSPoolAggregation
from pyg_setpool.ops.cpu import jit, threads
from tests.helpers import run_python

DOUBLE = "def double(value):\n    return 2 * value\n"


@pytest.fixture(params=["torch's threads", "fallback"])
def run_tasks(request, monkeypatch, set_threads):
    set_threads(2)
    if request.param == "fallback":
        monkeypatch.setattr(threads, "_torch_parallel_for", lambda: None)
    return threads.run_tasks


def test_tasks_run_once_each_and_in_parallel(run_tasks):
    meeting, done = threading.Barrier(2, timeout=60), []
    run_tasks(lambda i: done.append((i, meeting.wait())), 2)
    assert sorted(i for i, _ in done) == [0, 1]


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_in_any_task_reaches_the_caller(run_tasks, error):
    def task(i):
        if i == 2:
            raise error

    with pytest.raises(error):
        run_tasks(task, 3)


def test_a_gradient_on_huge_pages_is_an_ordinary_tensor(set_threads):
    set_threads(2)
    pool, row = FSPoolAggregation(2**12, 1), torch.randn(2**12)
    x = torch.arange(512.0)[:, None].add(row).requires_grad_()
    pool(x).sum().backward()
    assert x.grad.data_ptr() % 64 == 0
    assert x.grad.untyped_storage().nbytes() == x.nbytes
    largest, smallest = pool.weight.detach().T
    expected = smallest.lerp(largest, torch.linspace(0, 1, 512)[:, None])
    assert (x.grad - expected).abs().max() < 1e-5


def define_double(source, module=__name__):
    """Returns a new kernel from the file ``source``, as a new process would."""
    namespace = {"__name__": module}
    exec(compile(source.read_text(), str(source), "exec"), namespace)
    return jit.kernel(namespace["double"])


def test_only_the_first_compilation_prints_a_notice(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(jit._NOTICE_LISTENER, "silent", False)
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    (source := tmp_path / "code.py").write_text(DOUBLE)
    kernel = define_double(source, jit.__name__)
    assert (kernel(21), kernel(0.5)) == (42, 1)
    out, err = capsys.readouterr()
    assert (out, err.count("is compiling")) == ("", 1)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_if_compiling_fails(
    enabled, tmp_path, request
):
    request.addfinalizer(gc.enable)
    (gc.enable if enabled else gc.disable)()
    (source := tmp_path / "code.py").write_text(DOUBLE)
    with pytest.raises(TypingError):
        define_double(source, jit.__name__)(None)
    assert gc.isenabled() == enabled


@pytest.mark.slow
def test_a_first_call_says_once_that_it_compiles_and_compiles_only_what_it_needs(tmp_path):
    code = (
        "import torch, pyg_setpool as s; torch.no_grad()(s.FSPoolAggregation(2))(torch.ones(3, 2))"
    )
    done = run_python("-W", "ignore", "-c", code, NUMBA_CACHE_DIR=str(tmp_path))
    assert done.stdout == ""
    assert re.fullmatch(r"pyg_setpool is compiling .* once .*\n", done.stderr)
    kernels = {file.name.rpartition("_")[0] for file in tmp_path.rglob("*.nbi")}
    assert kernels == {"kernels.forward", "plan._fill", "bitonic.sort_keys"}


def test_a_read_only_install_caches_in_the_users_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tmp_path / "install" / "code.py"
    source.parent.mkdir()
    source.write_text(DOUBLE)
    (source.parent / "__pycache__").touch()  # a file there blocks the folder, even for root
    assert define_double(source)(21) == 42
    if platform.system() == "Linux":
        assert list((tmp_path / "numba").rglob("*.nbc"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(source))  # a file, so not writable either
        with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
            assert define_double(source)(4) == 8


@pytest.mark.parametrize(("ending", "kept"), [("nbi", 0), ("nbi", 0.5), ("nbc", 0.5)])
def test_a_truncated_cache_is_compiled_again_and_replaced(monkeypatch, tmp_path, ending, kept):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "code.py"
    source.write_text(DOUBLE)

    def hits():
        kernel = define_double(source)
        assert kernel(21) == 42
        return len(kernel.stats.cache_hits)

    assert (hits(), hits()) == (0, 1)
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert (hits(), hits()) == (0, 1)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for older x86 processors")
@pytest.mark.parametrize(
    ("cpu", "features"),
    # x86 ignores the last, but we then choose the sizes for Arm.
    [("haswell", "+avx,+avx2,+fma"), ("x86-64", ""), ("x86-64", "+neon")],
)
def test_narrower_vectors(cpu, features):
    command = (
        "-m pytest -q -p no:cacheprovider tests/ops/sort/test_sort.py"
        " tests/ops/sort/test_bands.py tests/ops/sort/test_weighted_sort.py"
        " tests/ops/sort/test_sort_properties.py tests/ops/attend/test_products.py"
    )
    run_python(*command.split(), NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)
