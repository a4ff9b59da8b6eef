"""A pool as a module of a ``SentenceTransformer``. Needs sentence-transformers 6 or later."""

import inspect
from pathlib import Path
from typing import Any

import torch
from sentence_transformers.base.modules import Module
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool._checks import check_count
from pyg_setpool.nn import POOLS, UMBCAggregation
from pyg_setpool.nn.base import SetPool
from pyg_setpool.nn.dense import check_pool, pool_dense

__all__ = ["SetPooling"]

_FORMAT = 1
_PICKLE = "pool.pt"
_NAMES = {pool: name for name, pool in POOLS.items()}
_HUB_OPTIONS = "subfolder", "token", "cache_folder", "revision", "local_files_only"


class SetPooling(Module):
    """Takes the place of ``Pooling``, and pools the tokens that the attention mask keeps.

    A saved model loads with ``SentenceTransformer(path, trust_remote_code=True)``, which that
    library requires for modules of other packages. Our pools are saved as their arguments and
    weights. Any other pool, and one with a ``slicer`` or ``slot_encoder``, is pickled.

    Args:
        pool: Any PyG ``Aggregation``.
        embedding_dimension: The width of the tokens. Needed unless ``pool`` is one of ours, and
            was given its width.
        include_prompt: Whether a prompt's tokens are pooled too.
    """

    def __init__(
        self, pool: Aggregation, embedding_dimension: int | None = None, include_prompt: bool = True
    ) -> None:
        super().__init__()
        check_pool(pool)
        if embedding_dimension is None:
            if not isinstance(pool, SetPool) or pool.in_channels == -1:
                raise ValueError(
                    f"Expected 'embedding_dimension', since {pool} does not state its width. Pass "
                    f"the width of the tokens, model[0].get_embedding_dimension()"
                )
            embedding_dimension = pool.in_channels
        self.pool, self.include_prompt = pool, include_prompt
        self.embedding_dimension = check_count("embedding_dimension", embedding_dimension)
        self.out_channels = _output_width(pool, self.embedding_dimension)

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        tokens, skipped = features["token_embeddings"], 0
        if not self.include_prompt and "prompt_length" in features:
            skipped = int(torch.as_tensor(features["prompt_length"]).flatten()[0])
        if "cu_seq_lens_q" in features:  # flash attention concatenates the texts, without padding
            texts = tokens[0].split(features["cu_seq_lens_q"].diff().tolist())
            out = pool_dense(self.pool, [text[skipped:] for text in texts])
        else:
            out = pool_dense(self.pool, tokens, _token_mask(features, skipped))
        features["sentence_embedding"] = out
        return features

    def get_embedding_dimension(self) -> int:
        """Returns the width of a sentence embedding."""
        return self.out_channels

    def get_config_dict(self) -> dict[str, Any]:
        """Returns what ``config.json`` holds. Its ``pool`` is ``None`` for a pickled pool."""
        return {
            "format": _FORMAT,
            "pool": _describe(self.pool),
            "embedding_dimension": self.embedding_dimension,
            "include_prompt": self.include_prompt,
        }

    def save(
        self, output_path: str, *args: Any, safe_serialization: bool = True, **kwargs: Any
    ) -> None:
        """Writes the module to a folder. ``SentenceTransformer.save`` calls this."""
        self.save_config(output_path)
        if _describe(self.pool) is None:
            torch.save(self.pool, Path(output_path, _PICKLE))
        else:
            self.save_torch_weights(output_path, safe_serialization)

    @classmethod
    def load(
        cls, model_name_or_path: str, trust_remote_code: bool = False, **kwargs: Any
    ) -> "SetPooling":
        """Reads what ``save`` wrote. ``SentenceTransformer`` calls this."""
        hub = {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
        config = cls.load_config(model_name_or_path, **hub)
        if config.get("format") != _FORMAT:
            raise ValueError(
                f"Expected a SetPooling of format {_FORMAT} in {model_name_or_path}, got format "
                f"{config.get('format')}. Check the path, or upgrade pyg_setpool"
            )
        options = config["embedding_dimension"], config["include_prompt"]
        if config["pool"] is not None:
            pool = POOLS[config["pool"]["name"]](**config["pool"]["arguments"])
            module = cls(pool.to(getattr(torch, config["pool"]["dtype"])), *options)
            return cls.load_torch_weights(model_name_or_path, model=module, **hub)
        if not trust_remote_code:
            raise ValueError(
                f"The pool in {model_name_or_path} is pickled, so loading it can run code. If you "
                f"trust it, pass trust_remote_code=True"
            )
        path = cls.load_file_path(model_name_or_path, _PICKLE, **hub)
        return cls(torch.load(path, map_location="cpu", weights_only=False), *options)

    def __repr__(self) -> str:
        return f"SetPooling({self.pool}, include_prompt={self.include_prompt})"


def _token_mask(features: dict[str, Any], skipped: int) -> Tensor:
    """Returns which tokens to pool: those after the first ``skipped``, whichever side is padded."""
    tokens, mask = features["token_embeddings"], features.get("attention_mask")
    if mask is None or mask.size(-1) != tokens.size(1):  # as Pooling does, for image patches
        mask = tokens.new_ones(tokens.shape[:2], dtype=torch.long)
    return mask * (mask.cumsum(1) > skipped)


@torch.no_grad()
def _output_width(pool: Aggregation, channels: int) -> int:
    """Runs the pool once, which also checks its width or infers it."""
    like, training = next(pool.parameters(), torch.empty(0)), pool.training
    x = torch.ones(2, channels, dtype=like.dtype, device=like.device)
    width = pool.eval()(x).size(1)
    pool.train(training)
    return width


def _describe(pool: Aggregation) -> dict[str, Any] | None:
    """Returns the JSON from which ``load`` builds the pool, or ``None`` if there is none."""
    if type(pool) not in _NAMES:
        return None
    arguments = {key: getattr(pool, key) for key in inspect.signature(type(pool)).parameters}
    if "reduce" in arguments:  # the attribute of that name is a method of Aggregation
        arguments["reduce"] = pool.reduction
    if isinstance(pool, UMBCAggregation):
        arguments["embedder"] = pool.embedder is not None
    if any(isinstance(value, torch.nn.Module) for value in arguments.values()):
        return None
    dtype = str(pool._first_parameter().dtype).removeprefix("torch.")
    return {"name": _NAMES[type(pool)], "arguments": arguments, "dtype": dtype}
