"""The model that `load` returns for graphs and molecules."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch as PyGBatch
from torch_geometric.data import Data

from pyg_setpool.bench.kinds.graphs.batches import Batcher, batch_from_edges
from pyg_setpool.bench.kinds.trained import Scaling, TrainedModel, check_matrix
from pyg_setpool.bench.models.backbones import Batch, EdgeGATLayer, EdgeGINLayer
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.graph_schema import Columns
from pyg_setpool.data.io.ogb import import_ogb
from pyg_setpool.data.load import load_unlabelled
from pyg_setpool.data.source import Source
from pyg_setpool.segments import parse_sets

_ATOM_CODES, _BOND_CODES = 9, 3
_FROM_OGB = "Pass the integer codes of ogb.utils.smiles2graph"
_BY_NAME = "Pass the columns in model.{}, with labels one-hot, or else a Data or Batch"


class GraphModel(TrainedModel):
    """Takes PyG's tensors, or a `Data` or `Batch`. docs/guides/predict.md describes them."""

    networks: Any

    def __init__(self, schemas: list[Any], grid: list[Settings]) -> None:
        super().__init__(schemas, grid)
        self.schema, self.features = schemas[0], schemas[0].features.features
        nodes, edges = self.schema.features.node_columns(), self.schema.features.edge_columns()
        self.feature_names = tuple(nodes.names) or None
        self.edge_feature_names = tuple(edges.names) or None
        self.node_scaling, self.edge_scaling = (
            _scaling(columns, [one.statistics[key] for one in schemas], grid[0])
            for key, columns in (("nodes", nodes), ("edges", edges))
        )
        self._real_widths = nodes.num_real, edges.num_real

    def _build(self, schema: Any, settings: Settings, task: Task) -> Network:
        features = schema.features
        widths = {"atoms": _ATOM_CODES, "degree": features.max_degree + 1}
        width = widths.get(features.features, len(features.node_columns().names))
        edge_width = len(features.edge_columns().names)
        return Network(settings, width, task, schema.statistics["set_size"], edge_width)

    def forward(
        self,
        x: Tensor | Data,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Tensor:
        if isinstance(x, Data):
            graphs = self._read_data(x)
        else:
            x, edge_attr = self._node_features(x), self._edge_features(edge_attr)
            if not self.schema.features.edge_weights:
                edge_weight = None
            elif edge_weight is None:
                raise ValueError("Expected 'edge_weight', which the model was trained with")
            if batch is None and ptr is None and dim_size is None:
                dim_size = 1
            sets = parse_sets(torch.empty_like(x, dtype=self.dtype), batch, ptr, dim_size, 0)[1]
            graphs = batch_from_edges(x, edge_index, sets, edge_attr, edge_weight, self.raw_dtype)
            if self.features == "degree":
                graphs = graphs._replace(x=self._degrees(graphs))
        return self._average(net(self._scale(graphs, n)) for n, net in enumerate(self.networks))

    def _read_data(self, data: Data) -> Batch:
        """Reads PyG's objects exactly as `predict` does."""
        items = data.to_data_list() if isinstance(data, PyGBatch) else [data]
        graphs = load_unlabelled(Source(items, notify=lambda line: None), self.schema)
        device = str(next(self.parameters()).device)
        batcher = Batcher(graphs, graphs.node_features, device, graphs.edge_features)
        return _cast(batcher.collate(np.arange(len(items))), self.raw_dtype)

    def _node_features(self, x: Tensor) -> Tensor:
        if self.features == "atoms":
            check_matrix("x", x, _ATOM_CODES, _FROM_OGB)
            return x.long()
        if self.features == "degree":
            if not isinstance(x, Tensor):
                raise TypeError(
                    f"Expected 'x' to be a tensor, got {type(x).__name__}. Only its number of rows "
                    "is used, so pass torch.ones(num_nodes, 1)"
                )
            return x.new_zeros(x.size(0), 1)
        check_matrix("x", x, len(self.feature_names or ()), _BY_NAME.format("feature_names"))
        return self.node_scaling.center(x, self.raw_dtype)

    def _edge_features(self, edge_attr: Any) -> Tensor | None:
        if names := self.edge_feature_names:
            check_matrix("edge_attr", edge_attr, len(names), _BY_NAME.format("edge_feature_names"))
            return self.edge_scaling.center(edge_attr, self.raw_dtype)
        if any(isinstance(one, EdgeGATLayer | EdgeGINLayer) for one in self.networks[0].layers):
            check_matrix("edge_attr", edge_attr, _BOND_CODES, _FROM_OGB)
            return edge_attr.long()
        return None

    def _degrees(self, graphs: Batch) -> Tensor:
        """Returns each node's number of neighbours, one-hot."""
        limit = self.schema.features.max_degree
        degree = (graphs.rowptr[1:] - graphs.rowptr[:-1] - 1).clamp(max=limit)
        return (degree[:, None] == torch.arange(limit + 1, device=degree.device)).to(self.dtype)

    def _scale(self, graphs: Batch, network: int) -> Batch:
        """Standardises the real columns, which come before the one-hot columns."""

        def scale(x: Any, scaling: Scaling, width: int) -> Any:
            return torch.cat([scaling(x[:, :width], network), x[:, width:]], 1) if width else x

        graphs = graphs._replace(
            x=scale(graphs.x, self.node_scaling, self._real_widths[0]),
            edge_attr=scale(graphs.edge_attr, self.edge_scaling, self._real_widths[1]),
        )
        return _cast(graphs, self.dtype)

    def __reduce__(self) -> Any:
        return _unpickle, (self.features,), self.__getstate__()


def _cast(graphs: Batch, dtype: torch.dtype) -> Batch:
    return Batch._make(
        t.to(dtype) if t is not None and t.is_floating_point() else t for t in graphs
    )


def _scaling(columns: Columns, statistics: list[Any], settings: Settings) -> Scaling:
    scaled = settings.standardize and columns.num_real
    identity = [[[0.0], [1.0]]] * len(statistics)
    return Scaling(columns.offsets, statistics if scaled else identity, torch.float64)


def _unpickle(features: str) -> GraphModel:
    if features == "atoms":
        import_ogb("graphproppred")  # before pickle does, which would start ogb's version check
    return GraphModel.__new__(GraphModel)
