"""How chunks reach a GPU, and how the replay runs on its thread."""

import contextlib
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from pyg_setpool import Chunk, use_backend
from pyg_setpool.ops.backend import requested_backend
from pyg_setpool.streaming.chunked import transfer
from tests.helpers import run_python
from tests.streaming.models import Model, assert_same, cut, loss, results

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
INDEX = torch.arange(40) % 3
CUDA = torch.device("cuda", 0)


class Reusing:
    """Gives every chunk in the same two buffers."""

    def __init__(self, x, index, size, pinned=False):
        self.chunks = cut(x, index, size)
        self.buffers = [torch.empty_like(t, pin_memory=pinned) for t in self.chunks[0][:2]]

    def __iter__(self):
        for chunk in self.chunks:
            yield Chunk(*(b.copy_(t) for b, t in zip(self.buffers, chunk[:2], strict=True)))


@pytest.fixture
def log(monkeypatch):
    """Mocks CUDA on the CPU, and logs the calls made to it. A copy holds garbage until the stream
    of the work has waited for the stream of the copy."""
    log, pinned, queued, current = [], [], [], ["work"]
    empty_like, to = torch.empty_like, torch.Tensor.to

    def record_event():
        number = log.count("record")
        log.append("record")
        return SimpleNamespace(synchronize=lambda: log.append(f"host waits for {number}"))

    def wait_stream(stream):
        log.append(f"work waits for {stream.name}")
        while queued:
            torch.Tensor.copy_(*queued.pop())

    @contextlib.contextmanager
    def on(stream):
        current.append(stream.name)
        yield
        current.pop()

    def allocate(like, pin_memory=False, **options):
        out = empty_like(like, **options)
        pinned.extend([out] if pin_memory else [])
        return out

    def copy(tensor, *arguments, **options):
        if not arguments or arguments[0] is not CUDA:
            return to(tensor, *arguments, **options)
        if not (options.get("non_blocking") and any(tensor is buffer for buffer in pinned)):
            log.append("blocking copy")
            return tensor.clone()
        log.append(f"copy on {current[-1]}")
        queued.append((torch.full_like(tensor, -1), tensor))
        return queued[-1][0]

    work = SimpleNamespace(name="work", record_event=record_event, wait_stream=wait_stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: work)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(transfer, "_copy_stream", lambda device: SimpleNamespace(name="side"))
    monkeypatch.setattr(torch, "empty_like", allocate)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, s: log.append(f"used on {s.name}"))
    monkeypatch.setattr(
        "pyg_setpool.streaming.chunked.passes.DeviceTransfer",
        lambda _: transfer.DeviceTransfer(CUDA),
    )
    return log


def test_a_copy_waits_for_the_work_on_the_chunk_before_the_last(log):
    move, copy = (
        transfer.DeviceTransfer(CUDA),
        ["copy on side", "work waits for side", "used on work"],
    )
    for chunk in X.split(14):
        assert move(Chunk(chunk)).x.equal(chunk)
        log.append("work")
    assert log == [
        *["record", *copy, "work"],
        *["record", "host waits for 0", *copy, "work"],  # event 0 is before the first work
        *["record", "host waits for 1", *copy, "work"],
    ]


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_staged_chunks_give_the_same_results(request, fraction):
    model = Model("umbc", dropout=0.5)
    expected = results(model, lambda: model(cut(X, INDEX, 10), 3, grad_fraction=fraction))
    log = request.getfixturevalue("log")
    actual = results(model, lambda: model(Reusing(X, INDEX, 10), 3, grad_fraction=fraction))
    assert_same(actual, expected, 0)
    assert (log.count("copy on side"), log.count("blocking copy")) == (16, 0)


def test_chunks_that_need_a_gradient_get_it(log):
    model, x = Model("pma"), X.clone().requires_grad_()
    expected = results(model, lambda: model.one_shot(x, None, 1), x)
    assert_same(results(model, lambda: model(x.split(10)), x), expected)
    assert (log.count("copy on side"), log.count("blocking copy")) == (4, 4)


def test_the_layout_of_images_is_kept(log):
    images = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert transfer.DeviceTransfer(CUDA)(Chunk(images)).x.stride() == images.stride()


def test_the_cpu_copies_nothing():
    x, index, _ = transfer.DeviceTransfer(torch.device("cpu"))(Chunk(X, INDEX))
    assert x is X
    assert index is INDEX


@pytest.mark.gpu
@pytest.mark.parametrize("pinned", [False, True])
def test_a_slow_gpu_and_a_source_that_reuses_its_buffers(pinned):
    model, x, index = Model("pma").cuda(), torch.randn(2**18, 3).double(), torch.randint(3, [2**18])
    expected = results(model, lambda: model.one_shot(x.cuda(), index.cuda(), 3))
    busy = torch.zeros(4096, 4096, device="cuda")

    def lag(*_):
        busy @ busy

    model.encoder.register_forward_pre_hook(lag)
    assert_same(results(model, lambda: model(Reusing(x, index, 2**14, pinned), 3)), expected, 1e-7)


@pytest.mark.parametrize("name", ["auto", "torch", "numba"])
def test_both_passes_keep_the_backend_on_any_thread(name):
    model, seen = Model("pma"), []
    model.encoder.register_forward_hook(lambda *_: seen.append(requested_backend()))
    with use_backend(name):
        out = model(X.split(20))
    first_pass = len(seen)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(loss(out).backward).result()
    assert len(seen) > first_pass
    assert set(seen) == {name}


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.integration
def test_workers_and_an_open_hdf5_file_work_on_autograds_thread(tmp_path, method):
    pytest.importorskip("h5py")
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"cannot {method}")
    done = run_python("-m", "tests.streaming.other_thread", tmp_path, method)
    assert "Traceback" not in done.stderr
    found = torch.load(tmp_path / "found.pt")
    assert len(found) == 3
    for actual, expected, thread in found.values():
        assert thread == "_DummyThread"  # Python's name for one that it did not start
        assert_same(actual, expected)
