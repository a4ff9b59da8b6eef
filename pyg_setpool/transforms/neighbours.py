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

FEW_AXES = 8  # beyond this a tree prunes little, and a matrix product beats differences
_CPU_BLOCK, _GPU_BLOCK = 2**20, 2**25  # distances held at once
_LARGE_CLOUD = 4096


def search_trees(pos: Tensor, ptr: Tensor, k: int) -> Tensor:
    """With a k-d tree for each cloud, on the CPU."""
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

    def search_share(share: int) -> None:
        for start, end in clouds[share::shares]:
            search(start, end)

    shares = min(threads, len(clouds), 1 + len(points) // _LARGE_CLOUD)
    if shares == 1:
        search_share(0)
    else:
        with ThreadPoolExecutor(shares) as pool:  # the trees release the GIL
            list(pool.map(search_share, range(shares)))
    return torch.from_numpy(out)


def _first_copies(cloud: np.ndarray, k: int) -> np.ndarray:
    """Rows with at most ``k`` copies of a point. A tree is quadratic in points it cannot split."""
    order = np.lexsort(cloud.T)
    ordered = cloud[order]
    return np.concatenate([order[:k], order[k:][(ordered[k:] != ordered[:-k]).any(axis=1)]])


def search_blocks(pos: Tensor, ptr: Tensor, k: int) -> Tensor:
    """By blocks of all distances, in plain torch. Clouds of a like size share a block."""
    budget = _CPU_BLOCK if pos.is_cpu else _GPU_BLOCK
    sizes, by_size = ptr.diff().sort(descending=True)
    known = [size for size in sizes.tolist() if size > 0]
    out = ptr.new_full((pos.size(0) + 1, k), -1)  # the last row takes what padding finds

    first = 0
    while first < len(known):
        width, count = known[first], min(k, known[first])
        fitting = known[first : first + max(budget // (width * max(width, pos.size(1))), 1)]
        last = first + sum(2 * size > width for size in fitting)
        start, size = ptr[by_size[first:last], None], sizes[first:last, None]
        place = torch.arange(width, device=pos.device)
        padding = place >= size
        clouds = pos[start + place.minimum(size - 1)]  # [clouds, width, D]
        rows = (start + place).masked_fill(padding, pos.size(0))
        if pos.size(1) > FEW_AXES:  # the product form cancels badly far from the origin
            clouds = clouds - clouds.mean(1, keepdim=True)
        step = max(budget // width, 1)
        for queries, targets in zip(clouds.split(step, 1), rows.split(step, 1), strict=True):
            distance = _distances(queries, clouds).masked_fill_(padding[:, None], torch.inf)
            found = distance.topk(count, largest=False).indices
            out[targets, :count] = (start[:, None] + found).masked_fill(found >= size[:, None], -1)
        first = last
    return out[:-1]


def _distances(queries: Tensor, points: Tensor) -> Tensor:
    """Squared distances ``[clouds, queries, points]``, give or take a constant for each query."""
    if points.size(-1) > FEW_AXES:
        with without_autocast(points):
            return torch.baddbmm(points.square().sum(-1)[:, None], queries, points.mT, alpha=-2)
    total = points.new_zeros(*queries.shape[:2], points.size(1))
    for query, point in zip(queries.unbind(-1), points.unbind(-1), strict=True):
        gap = query[:, :, None] - point[:, None]
        total.addcmul_(gap, gap)
    return total
