"""Pools inside a model of transformers, through ``from_pretrained`` and ``save_pretrained``."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import Linear

import pyg_setpool as sp
from tests.contract.operators import POOLS
from tests.helpers import scramble

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

MAKERS = POOLS | {
    "isab": sp.ISAB,
    "nested": lambda c: sp.UMBCAggregation(c, slot_encoder=sp.PSWEAggregation(c, freeze=True)),
    "frozen slicer": lambda c: sp.PSWEAggregation(c, slicer=Linear(c, c), freeze=True),
    "narrow": lambda c: sp.SSEAggregation(c, 2),
}
IDS = torch.tensor([[1, 5, 2, 8, 3], [4, 4, 0, 7, 6]])


def model_with(make):
    class Encoder(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert, self.pool = transformers.BertModel(config), make(config.hidden_size)
            self.post_init()

        def forward(self, ids):
            return self.pool(self.bert(ids).last_hidden_state)

    return Encoder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 9}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder := tmp_path_factory.mktemp("bert"))
    return folder


@pytest.fixture(autouse=True)
def _uninitialised_memory_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def drop(folder, ending):
    state = safetensors.load_file(path := folder / "model.safetensors")
    kept = {key: value.clone() for key, value in state.items() if not key.endswith(ending)}
    safetensors.save_file(kept, path, {"format": "pt"})


@pytest.mark.parametrize("name", MAKERS)
def test_a_new_pool_is_initialised_and_a_saved_one_is_kept(bert, tmp_path, name):
    encoder = model_with(MAKERS[name])
    model = encoder.from_pretrained(bert)
    assert all(tensor.isfinite().all() for tensor in model.pool.state_dict().values())
    assert model(IDS).isfinite().all()
    scramble(model.pool)
    model.save_pretrained(tmp_path)
    loaded = encoder.from_pretrained(tmp_path)
    assert_close(loaded(IDS), model(IDS))
    learned = [[p.requires_grad for p in m.parameters()] for m in (loaded.pool, MAKERS[name](8))]
    assert learned[0] == learned[1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_learned_quantiles_start_as_the_mean(bert, dtype):
    model = model_with(sp.LearnedQuantileAggregation).from_pretrained(bert, dtype=dtype)
    assert_close(model(IDS), model.bert(IDS).last_hidden_state.mean(1, keepdim=True))


def test_only_what_the_checkpoint_lacks_is_initialised(bert, tmp_path):
    encoder = model_with(sp.LearnedQuantileAggregation)
    model = scramble(encoder.from_pretrained(bert))
    model.save_pretrained(tmp_path)
    drop(tmp_path, "exponent")
    pool = encoder.from_pretrained(tmp_path).pool
    assert_close((pool.weight, pool.exponent), (model.pool.weight, torch.zeros(8)))


def test_a_pool_that_has_values_keeps_them_in_a_new_model(bert):
    converted = scramble(sp.FSPoolAggregation(8)).double().float()
    before = converted.weight.detach().clone()
    with torch.device("meta"):
        assigned = sp.FSPoolAggregation(8)
    assigned.load_state_dict({"weight": before.clone()}, assign=True)
    for pool in converted, assigned:
        model_with(lambda _, pool=pool: pool)(transformers.BertConfig.from_pretrained(bert))
        assert_close(pool.weight, before)


def test_settings_are_checked_and_a_model_without_them_keeps_its_output(bert, tmp_path):
    model = model_with(lambda c: sp.PSWEAggregation(c, quantiles="linear")).from_pretrained(bert)
    model.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match=r"quantiles='linear', but .* quantiles='barycentric'"):
        model_with(sp.PSWEAggregation).from_pretrained(tmp_path)
    drop(tmp_path, "_extra_state")
    with pytest.warns(UserWarning, match="holds no settings"):
        assert_close(model_with(sp.PSWEAggregation).from_pretrained(tmp_path)(IDS), model(IDS))
