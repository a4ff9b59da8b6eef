"""Loaders that do not simply call ``load_state_dict`` give the saved outputs, or refuse."""

import pytest
import torch
from torch.testing import assert_close

import pyg_setpool as sp
from tests import oracles
from tests.helpers import scramble

accelerate = pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
CONFIG = transformers.BertConfig()
ON_DISK = {"first": "cpu", "pool": "disk"}


def model_with(make):
    class Model(transformers.PreTrainedModel):
        config_class = transformers.BertConfig

        def __init__(self, config):
            super().__init__(config)
            self.first, self.pool = torch.nn.Linear(4, 4), make(4)
            self.post_init()

    return Model


def save(model, folder, keep=lambda key: True):
    folder.mkdir(exist_ok=True)
    CONFIG.save_pretrained(folder)
    state = {key: value for key, value in model.state_dict().items() if keep(key)}
    safetensors.save_file(state, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def save_without_settings(folder):
    """Returns the output of a PSWE as 0.2.0 stored it."""
    old = scramble(model_with(lambda c: sp.PSWEAggregation(c, quantiles="linear"))(CONFIG))
    save(old, folder, lambda key: not key.endswith("_extra_state"))
    return oracles.pswe(old.pool, X.double()).float()[None]


def test_a_state_without_settings_keeps_its_output(tmp_path):
    expected, model = save_without_settings(tmp_path), model_with(sp.PSWEAggregation)(CONFIG)
    with pytest.warns(UserWarning, match="holds no settings"):
        accelerate.load_checkpoint_in_model(model, str(tmp_path))
    assert_close(model.pool(X), expected)


def test_a_shard_without_the_pool_is_not_taken_for_an_old_state(tmp_path):
    saved, model = (scramble(model_with(sp.PSWEAggregation)(CONFIG)) for _ in range(2))
    for part in "pool", "first":
        shard = save(saved, tmp_path / part, lambda key, part=part: key.startswith(part))
        accelerate.load_checkpoint_in_model(model, shard)
    assert_close(model.pool(X), oracles.pswe(saved.pool, X.double()).float()[None])


@pytest.mark.parametrize("make", [sp.PSWEAggregation, sp.StreamingPSWEAggregation, sp.SAB])
def test_a_pool_that_stays_on_disk_is_refused(tmp_path, make):
    model = model_with(make)
    folder = save(model(CONFIG), tmp_path)
    with pytest.raises(RuntimeError, match=r"settings.*device_map"):
        model.from_pretrained(folder, device_map=ON_DISK, offload_folder=folder)


def test_dispatching_a_state_that_was_not_migrated_is_refused(tmp_path):
    save_without_settings(tmp_path)
    with accelerate.init_empty_weights():
        model = model_with(sp.PSWEAggregation)(CONFIG)
    with pytest.raises(RuntimeError, match=r"settings.*load_state_dict"):
        accelerate.load_checkpoint_and_dispatch(
            model, str(tmp_path), ON_DISK, offload_folder=tmp_path
        )


def test_the_rest_of_a_model_may_stay_on_disk_and_a_loaded_pool_may_be_offloaded(tmp_path):
    expected, model = save_without_settings(tmp_path), model_with(sp.PSWEAggregation)
    places = {"first": "disk", "pool": "cpu"}
    with pytest.warns(UserWarning, match="holds no settings"):
        pool = model.from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path).pool
    assert_close(pool(X), expected)
    assert_close(accelerate.cpu_offload(pool, "cpu")(X), expected)
