"""The pools, one per file, and the Set Transformer's layers."""

from pyg_setpool.nn.base import SetPool
from pyg_setpool.nn.diffem import DiffEMAggregation
from pyg_setpool.nn.fspool import FSPoolAggregation
from pyg_setpool.nn.fsw import FSWAggregation
from pyg_setpool.nn.gated_attention import GatedAttentionAggregation
from pyg_setpool.nn.learned_quantile import LearnedQuantileAggregation
from pyg_setpool.nn.pma import PMAAggregation
from pyg_setpool.nn.pswe import PSWEAggregation
from pyg_setpool.nn.set_layers import ISAB, SAB
from pyg_setpool.nn.sse import SSEAggregation
from pyg_setpool.nn.streaming_pswe import StreamingPSWEAggregation
from pyg_setpool.nn.umbc import UMBCAggregation

# register(), --pool, the contract suite, the archive writer and the manual all read this table.
POOLS: dict[str, type[SetPool]] = {
    "learned_quantile": LearnedQuantileAggregation,
    "fspool": FSPoolAggregation,
    "pswe": PSWEAggregation,
    "streaming_pswe": StreamingPSWEAggregation,
    "fsw": FSWAggregation,
    "gated_attention": GatedAttentionAggregation,
    "pma": PMAAggregation,
    "sse": SSEAggregation,
    "umbc": UMBCAggregation,
    "diffem": DiffEMAggregation,
}
ALIASES = {"mbc": "sse"}  # the mini-batch consistent slot set encoder

# Written out for type checkers. The top-level package exports these too.
__all__ = [
    "ISAB",
    "SAB",
    "DiffEMAggregation",
    "FSPoolAggregation",
    "FSWAggregation",
    "GatedAttentionAggregation",
    "LearnedQuantileAggregation",
    "PMAAggregation",
    "PSWEAggregation",
    "SSEAggregation",
    "StreamingPSWEAggregation",
    "UMBCAggregation",
]
