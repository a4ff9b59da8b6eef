import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import to_undirected

from pyg_setpool import _compat
from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.ops.precision import upcast
from pyg_setpool.segments import Segments, parse_sets
from pyg_setpool.transforms.neighbours import MAX_TREE_DIMS, search_blocks, search_trees

FLOWS = ("source_to_target", "target_to_source")


@_compat.not_compiled
def knn_graph(
    pos: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges to each point from its ``k`` nearest points, as PyG's ``knn_graph`` without pyg-lib.

    Edges are ordered by their query point, and then by distance. In a cloud that is too small,
    each point gets all the others. Which of several equally near points is taken is not specified.
    Up to 8 dimensions on the CPU, it uses a k-d tree. Otherwise it takes quadratic time and linear
    memory.

    Args:
        pos: The points, ``[N, D]`` or ``[N]``.
        k: The number of neighbours.
        batch: Each point's cloud, ``[N]``, in any order. ``None`` means one cloud.
        loop: Whether a point is its own first neighbour.
        flow: ``"source_to_target"`` puts the neighbours in row 0, ``"target_to_source"`` in row 1.
        cosine: Whether to compare directions instead of positions.
        num_workers: Ignored: the search follows ``torch.set_num_threads``.
        batch_size: The number of clouds, if known.

    Examples:
        >>> knn_graph(torch.tensor([[0.0], [1.0], [3.0]]), k=1)
        tensor([[1, 0, 1],
                [0, 1, 2]])
    """
    k, flow = check_count("k", k), check_choice("flow", flow, FLOWS)
    pos, clouds = _parse_clouds(pos, batch, batch_size)
    if pos.size(0) == 0:
        return clouds.ptr.new_empty(2, 0)
    if cosine:
        pos = _directions(pos)

    num_others = min(k - bool(loop), int(clouds.sizes.max()) - 1)
    search = search_trees if pos.is_cpu and pos.size(1) <= MAX_TREE_DIMS else search_blocks
    found = search(clouds.group(pos), clouds.ptr, num_others + 1)
    # Among copies, a point need not find itself first, or at all. Drop it wherever it is.
    point = torch.arange(pos.size(0), device=pos.device)[:, None]
    after_self = (found[:, :-1] == point).cumsum(1) > 0
    found = torch.where(after_self, found[:, 1:], found[:, :-1])
    if loop:
        found = torch.cat([point, found], dim=1)
    if clouds.order is not None:
        found = clouds.ungroup(clouds.order[found].masked_fill(found < 0, -1))

    rows = found.flatten(), point.expand_as(found).flatten()
    edge_index = torch.stack(rows if flow == "source_to_target" else rows[::-1])
    valid = rows[0] >= 0
    return edge_index if valid.all() else edge_index[:, valid]


def _parse_clouds(pos: Tensor, batch: Tensor | None, count: int | None) -> tuple[Tensor, Segments]:
    if not isinstance(pos, Tensor):
        raise TypeError(
            f"Expected 'pos' to be a tensor, got {type(pos).__name__}. "
            f"Convert it with torch.as_tensor(pos)"
        )
    if pos.dim() == 1:
        pos = pos[:, None]
    if pos.dim() != 2 or pos.size(1) == 0:
        raise ValueError(
            f"Expected 'pos' as [points, axes], got shape {list(pos.shape)}. "
            f"Put all points in one list, and pass each point's cloud as 'batch'"
        )
    pos = upcast(pos.detach())
    if not pos.isfinite().all():
        raise ValueError(
            "Expected finite 'pos', got NaN or infinity. "
            "Keep only the points where pos.isfinite().all(1)"
        )
    try:
        return parse_sets(pos, batch, None, count, 0)
    except (TypeError, ValueError) as error:
        message = str(error).replace("index", "batch").replace("dim_size", "batch_size")
        message = message.replace("'x'", "'pos'").replace("x.device", "pos.device")
        raise type(error)(message.removesuffix(" and that 'dim' is the element axis")) from None


def _directions(pos: Tensor) -> Tensor:
    """Returns unit vectors. The origin gets an extra axis, orthogonal to every other point."""
    pos = F.normalize(pos, eps=torch.finfo(pos.dtype).tiny)
    return torch.cat([pos, (pos == 0).all(1, keepdim=True)], dim=1)


class KNNGraph(BaseTransform):
    """Sets ``edge_index`` to the ``knn_graph`` of ``pos``, in a ``Data`` or a ``Batch``.

    As PyG's ``KNNGraph``, it removes ``edge_attr``, and ``force_undirected`` adds the reverse of
    each edge. The other arguments are those of ``knn_graph``.

    Examples:
        >>> KNNGraph(k=2)(Data(pos=torch.randn(5, 3)))
        Data(pos=[5, 3], edge_index=[2, 10])
    """

    def __init__(
        self,
        k: int = 6,
        loop: bool = False,
        force_undirected: bool = False,
        flow: str = "source_to_target",
        cosine: bool = False,
        num_workers: int = 1,
    ) -> None:
        self.k, self.flow = check_count("k", k), check_choice("flow", flow, FLOWS)
        self.loop, self.force_undirected = loop, force_undirected
        self.cosine, self.num_workers = cosine, num_workers

    def forward(self, data: Data) -> Data:
        if getattr(data, "pos", None) is None:
            raise ValueError("Expected 'data' with positions, got none. Set data.pos to [N, D]")
        edge_index = knn_graph(data.pos, self.k, data.batch, self.loop, self.flow, self.cosine)
        if self.force_undirected:
            edge_index = to_undirected(edge_index, num_nodes=data.pos.size(0))
        data.edge_index, data.edge_attr = edge_index, None
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k})"
