"""The manual's recipe for a pool inside a model of transformers."""

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import scramble
from tests.test_docs import blocks

transformers = pytest.importorskip("transformers")


def test_a_new_pool_is_initialised_and_a_saved_one_is_kept(tmp_path):
    recipe = {"__name__": __name__}
    exec("\n".join(blocks("replacing.md", "python")), recipe)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 9}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    bert = transformers.BertModel(config).eval()
    bert.save_pretrained(tmp_path / "bert")
    ids, mask = torch.randint(9, (2, 5)), torch.tensor([[1] * 5, [1, 1, 0, 0, 0]])
    tokens = bert(ids, mask).last_hidden_state

    torch.use_deterministic_algorithms(True)  # which fills what is left uninitialised with NaN
    try:
        assert recipe["Encoder"].from_pretrained(tmp_path / "bert")(ids, mask).isnan().all()
        model = recipe["load_encoder"](tmp_path / "bert")
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(model(ids, mask), torch.stack([tokens[0].mean(0), tokens[1, :2].mean(0)]))
    scramble(model.pool)
    model.save_pretrained(tmp_path / "ours")
    assert_close(recipe["load_encoder"](tmp_path / "ours")(ids, mask), model(ids, mask))
