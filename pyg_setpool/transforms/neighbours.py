"""Two exact searches for each point's nearest points in its own cloud.

Both take ``pos`` ``[N, D]``, grouped by cloud, and return ``[N, k]`` row numbers, nearest first. A
point counts as its own neighbour, and -1 fills the rows of a cloud of fewer than ``k`` points.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.ops.precision import without_autocast

MAX_TREE_DIMS = 8  # beyond this a tree prunes little, and a matrix product is faster
_CPU_BLOCK, _GPU_BLOCK = 2**20, 2**25  # distances held at once
_LARGE_CLOUD = 4096


def search_trees(pos: Tensor, ptr: Tensor, k: int) -> Tensor:
    """Searches with a k-d tree for each cloud, on the CPU."""
    from scipy.spatial import KDTree

    points, out = pos.double().numpy(), np.full((pos.size(0), k), -1)
    clouds = [(start, end) for start, end in pairwise(ptr.tolist()) if end > start]
    threads = torch.get_num_threads()

    def search(start: int, end: int) -> None:
        cloud, count = points[start:end], min(k, end - start)
        large = len(cloud) > _LARGE_CLOUD
        kept = _first_copies(cloud, k) if large else np.arange(len(cloud))
        tree = KDTree(cloud[kept], leafsize=16)
        found = tree.query(cloud, count, workers=threads if large else 1)[1]
        out[start:end, :count] = start + kept[found].reshape(-1, count)

    def search_shard(shard: int) -> None:
        for start, end in clouds[shard::num_shards]:
            search(start, end)

    num_shards = min(threads, len(clouds), 1 + len(points) // _LARGE_CLOUD)
    if num_shards == 1:
        search_shard(0)
    else:
        with ThreadPoolExecutor(num_shards) as pool:  # the trees release the GIL
            list(pool.map(search_shard, range(num_shards)))
    return torch.from_numpy(out)


def _first_copies(cloud: np.ndarray, k: int) -> np.ndarray:
    """Returns the rows without duplicates beyond ``k``, in which a tree takes quadratic time."""
    order = np.lexsort(cloud.T)
    ordered = cloud[order]
    return np.concatenate([order[:k], order[k:][(ordered[k:] != ordered[:-k]).any(axis=1)]])


def search_blocks(pos: Tensor, ptr: Tensor, k: int) -> Tensor:
    """Computes all distances in blocks, in plain torch. Clouds of similar size share a block."""
    budget = _CPU_BLOCK if pos.is_cpu else _GPU_BLOCK
    sizes, by_size = ptr.diff().sort(descending=True)
    cloud_sizes = [size for size in sizes.tolist() if size > 0]
    out = ptr.new_full((pos.size(0) + 1, k), -1)  # padding writes to the extra last row

    first = 0
    while first < len(cloud_sizes):
        width, count = cloud_sizes[first], min(k, cloud_sizes[first])
        fitting = cloud_sizes[first : first + max(budget // (width * max(width, pos.size(1))), 1)]
        last = first + sum(2 * size > width for size in fitting)
        start, size = ptr[by_size[first:last], None], sizes[first:last, None]
        position = torch.arange(width, device=pos.device)
        padding = position >= size
        clouds = pos[start + position.minimum(size - 1)]  # [clouds, width, D]
        rows = (start + position).masked_fill(padding, pos.size(0))
        if pos.size(1) > MAX_TREE_DIMS:  # the product form cancels badly far from the origin
            clouds = clouds - clouds.mean(1, keepdim=True)
        step = max(budget // width, 1)
        for queries, targets in zip(clouds.split(step, 1), rows.split(step, 1), strict=True):
            distance = _distances(queries, clouds).masked_fill_(padding[:, None], torch.inf)
            found = distance.topk(count, largest=False).indices
            out[targets, :count] = (start[:, None] + found).masked_fill(found >= size[:, None], -1)
        first = last
    return out[:-1]


def _distances(queries: Tensor, points: Tensor) -> Tensor:
    """Returns squared distances ``[clouds, queries, points]``, up to a constant per query."""
    if points.size(-1) > MAX_TREE_DIMS:
        with without_autocast(points):
            return torch.baddbmm(points.square().sum(-1)[:, None], queries, points.mT, alpha=-2)
    total = points.new_zeros(*queries.shape[:2], points.size(1))
    for query, point in zip(queries.unbind(-1), points.unbind(-1), strict=True):
        gap = query[:, :, None] - point[:, None]
        total.addcmul_(gap, gap)
    return total
