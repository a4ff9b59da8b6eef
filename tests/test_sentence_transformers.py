"""``SetPooling`` inside a real ``SentenceTransformer``, around a tiny random BERT."""

import json

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import aggr

import pyg_setpool as sp
from tests.contract.operators import OPERATORS
from tests.helpers import run_python, scramble, write_tiny_bert

pytest.importorskip("sentence_transformers")

from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import Pooling

from pyg_setpool.sentence_transformers import SetPooling

TEXTS = ["a b c d e f", "b", "c a d"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return str(write_tiny_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture
def model(bert):
    return SentenceTransformer(bert, device="cpu", local_files_only=True)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_learned_quantiles_start_as_its_mean_pooling(model, include_prompt, side):
    model.tokenizer.padding_side = side
    model[1] = Pooling(8, "mean", include_prompt)
    expected = model.encode(TEXTS, prompt="e f ")
    model[1] = SetPooling(sp.LearnedQuantileAggregation(8), include_prompt=include_prompt)
    assert_close(model.encode(TEXTS, prompt="e f "), expected)


def test_texts_that_flash_attention_concatenated():
    features = {"token_embeddings": torch.randn(1, 7, 8), "prompt_length": 1}
    features["cu_seq_lens_q"] = torch.tensor([0, 3, 7], dtype=torch.int32)
    ours = SetPooling(aggr.MaxAggregation(), 8, include_prompt=False)(dict(features))
    assert_close(ours, Pooling(8, "max", include_prompt=False)(features))


def test_its_dimension(model):
    for pool, width in (sp.PSWEAggregation(-1, 5), 5), (aggr.MultiAggregation(["sum", "max"]), 16):
        with pytest.raises(ValueError, match="embedding_dimension"):
            SetPooling(pool)
        model[1] = SetPooling(pool, 8)
        assert model.get_embedding_dimension() == model.encode(TEXTS).shape[1] == width


def train_and_save(model, folder):
    model[1] = SetPooling(pool := sp.PSWEAggregation(8, 6, 4, quantiles="linear"))
    loss, optimizer = MultipleNegativesRankingLoss(model), torch.optim.Adam(pool.parameters(), 0.02)
    model.eval()
    losses = []
    for _ in range(10):
        value = loss([model.preprocess(TEXTS), model.preprocess(["f", "e e", "d b"])], None)
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    assert losses[-1] < losses[0] / 2
    model.save(str(folder), create_model_card=False)
    return model.encode(TEXTS)


def test_it_trains_saves_and_loads(model, tmp_path):
    expected = train_and_save(model, tmp_path)
    loaded = SentenceTransformer(str(tmp_path), device="cpu", trust_remote_code=True)
    assert_close(loaded.encode(TEXTS), expected)
    assert_close(loaded.encode(TEXTS[1]), expected[1])  # without any padding


@pytest.mark.slow
def test_it_loads_in_a_fresh_process(model, tmp_path):
    expected = train_and_save(model, tmp_path)
    code = f"""
from sentence_transformers import SentenceTransformer
model = SentenceTransformer({str(tmp_path)!r}, device="cpu", trust_remote_code=True)
print(model.encode({TEXTS}).tolist())"""
    out = run_python("-c", code, HF_HUB_OFFLINE="1").stdout
    assert_close(torch.tensor(json.loads(out)).numpy(), expected)


SAVED = {name: operator.make for name, operator in OPERATORS.items()} | {
    "softmax": lambda _: aggr.SoftmaxAggregation(learn=True),
    "umbc-plain": lambda c: sp.UMBCAggregation(c, embedder=False, residual=False),
}
PICKLED = "example", "softmax", "pswe-slicer", "umbc-parallel"


@pytest.mark.parametrize("name", SAVED)
def test_every_pool_is_restored(name, tmp_path):
    module = SetPooling(scramble(SAVED[name](4)).double(), 4, include_prompt=False).eval()
    module.save(str(tmp_path))
    if name in PICKLED:
        with pytest.raises(ValueError, match="trust_remote_code"):
            SetPooling.load(str(tmp_path))
    loaded = SetPooling.load(str(tmp_path), trust_remote_code=name in PICKLED).eval()
    features = {"token_embeddings": torch.randn(2, 5, 4).double(), "prompt_length": 2}
    assert_close(loaded(dict(features)), module(features), rtol=0, atol=0)
    assert repr(loaded) == repr(module)


def test_the_first_format_still_opens(tmp_path):
    pool = {"name": "fspool", "arguments": {"channels": 1, "num_pieces": 2}, "dtype": "float32"}
    config = {"format": 1, "pool": pool, "embedding_dimension": 1, "include_prompt": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save({"pool.weight": torch.tensor([[1.0, 2, 3]])}, tmp_path / "pytorch_model.bin")
    out = SetPooling.load(str(tmp_path))({"token_embeddings": torch.tensor([[[1.0], [10]]])})
    assert out["sentence_embedding"].item() == 13

    (tmp_path / "config.json").write_text(json.dumps(config | {"format": 2}))
    with pytest.raises(ValueError, match="upgrade"):
        SetPooling.load(str(tmp_path))
