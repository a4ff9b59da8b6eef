"""Stored state_dicts, stream states and exported programs keep opening, and keep their meaning."""

from pathlib import Path

import pytest
import torch

import pyg_setpool
from pyg_setpool.streaming.state import FORMAT_VERSION
from tests.stored.write import apply, build


def load(name):
    stored = torch.load(name, weights_only=True)
    return stored["x"], stored["index"], stored["cases"]


def restore(call, modules):
    module = build(call)
    module.load_state_dict(modules[call]["state_dict"])
    if isinstance(module, pyg_setpool.StreamingPSWEAggregation):
        keep_medians_on_their_edge(module)
    return module.eval()


def keep_medians_on_their_edge(pool):
    """Each centre is the projection of a stored element, and the edge of a bin. Another processor
    can round that projection to just below it, and so into the other bin."""
    project = pool._slice

    def snapped(x):
        z = project(x)
        return z.where((z - pool.centre).abs() > 1e-6, pool.centre)

    pool._slice = snapped


def assert_as_stored(found, cases):
    expected = {call: case["out"] for call, case in cases.items()}
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_state_dicts_give_the_same_values(archive, backend):
    x, index, modules = load("modules.pt")
    assert_as_stored({call: apply(restore(call, modules), x, index) for call in modules}, modules)


def test_streams_resume_to_the_same_values(archive, backend):
    modules, (x, index, streams) = load("modules.pt")[2], load("streams.pt")
    found = {}
    for call, case in streams.items():
        pool = restore(call, modules)
        found[call] = pool.finalize(pool.update(case["state"], x, index))
    assert_as_stored(found, streams)


@pytest.mark.integration
def test_exported_programs_give_the_same_values(archive):
    if not Path("programs.pt").exists():
        pytest.skip("this archive has no programs")
    stored = torch.load("programs.pt", weights_only=True)
    if torch.__version__ < stored["torch"].partition("+")[0]:
        pytest.skip("torch does not load the programs of its later versions")
    cases = stored["cases"]
    found = {name: torch.export.load(name).module()(*cases[name]["inputs"]) for name in cases}
    assert_as_stored(found, cases)


def test_saved_sentence_pooling_gives_the_same_values(archive):
    if not Path("sentences").exists():
        pytest.skip("SetPooling came after the archive")
    pytest.importorskip("sentence_transformers", "6")
    from pyg_setpool.sentence_transformers import SetPooling

    stored = torch.load("sentences.pt", weights_only=True)
    found = SetPooling.load("sentences").eval()({"token_embeddings": stored["token_embeddings"]})
    torch.testing.assert_close(found, stored, rtol=1e-4, atol=1e-4)


def test_the_newest_archive_has_every_module_and_todays_format(newest):
    exported = [getattr(pyg_setpool, name) for name in pyg_setpool.__all__]
    classes = {c for c in exported if isinstance(c, type) and issubclass(c, torch.nn.Module)}
    assert {type(build(call)) for call in load("modules.pt")[2]} == classes
    streaming = {c for c in classes if hasattr(c, "init_state")}
    assert {type(build(call)) for call in load("streams.pt")[2]} == streaming
    assert len(list(Path().glob("*.pt2"))) >= len(classes)
    assert torch.load("streams.pt", weights_only=True)["format"] == FORMAT_VERSION


def test_a_pool_keeps_the_bins_of_its_checkpoint_until_it_is_told_to_adapt(unpack):
    unpack("0.3.0.dev0")
    call = "StreamingPSWEAggregation(4, 3, 5, num_bins=6)"
    (x, index, modules), state = load("modules.pt"), load("streams.pt")[2][call]["state"]
    pool = build(call)
    pool.load_state_dict(restore(call, modules).state_dict())
    merged = pool.merge(pool.init_state(3), pool.update(pool.init_state(3), x, index))
    torch.testing.assert_close(pool.finalize(merged), modules[call]["out"], rtol=1e-4, atol=1e-4)
    assert pool.sketch_error(pool.merge(merged, state)).shape == (3, 3)

    pool.calibrate(None)
    fresh = build(call)
    fresh.load_state_dict(dict(pool.named_parameters()), strict=False)
    with pytest.raises(RuntimeError, match="num_bins=40"):  # which must change nothing
        pool.load_state_dict(modules[call.replace("=6", "=40")]["state_dict"])
    assert pool(x, index).equal(fresh(x, index))
    assert not pool(x, index).allclose(modules[call]["out"], atol=1e-3)
    with pytest.raises(ValueError, match=r"one kind of bins.*Load the older"):
        pool.merge(pool.init_state(3), state)


def test_values_on_the_edges_of_bins_keep_their_side(backend):
    pool = pyg_setpool.StreamingPSWEAggregation(1, 1, 2, num_bins=6)
    values = {"theta": [[3.0]], "reference": [[0.0, 0]], "weight": [[1.0, 10]]}
    values |= {"centre": [1.0], "scale": [8.0]}
    pool.load_state_dict({key: torch.tensor(value) for key, value in values.items()})
    # The edges lie at the centre, and 20 1/3 and 425 2/3 from it.
    x = torch.tensor([[-425.0, -20, -19, 1, 21, 22, 425, 427]]).T
    state = pool.update(pool.init_state(), x)
    assert state.total.tolist() == [[[-425, -20, -19, 22, 447, 427]]]
    assert state.bin_count.tolist() == [[[1, 1, 1, 2, 2, 1]]]
    assert pool.finalize(state).item() == -(-453 + 10 * 885) / 4


def test_a_state_of_a_later_format_is_refused():
    state = pyg_setpool.StreamingPSWEAggregation(1).init_state()
    with pytest.raises(ValueError, match=rf"got format {FORMAT_VERSION + 1}\. Upgrade"):
        state.__setstate__(state.__getstate__() | {"format_version": FORMAT_VERSION + 1})
