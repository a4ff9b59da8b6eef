"""A scikit-learn transformer from sets to vectors, which needs no training."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from pyg_setpool._checks import check_count
from pyg_setpool.ops.sort import sort_sets

_BATCH_VALUES = 2**20  # projected values, or quantiles, per batch


class SetEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns each set into a row, so that Euclidean distances are sliced-Wasserstein distances.

    Projects a set on ``L`` random directions, and takes the means of ``M`` bands of equal mass of
    each slice. A row holds these, divided by ``sqrt(L M)``. The distance between two rows estimates
    the sliced 2-Wasserstein distance between their sets, whatever their sizes. More slices lower
    its noise. Bands hide differences within them, so few quantiles give too small a distance.

    ``X`` is a list of arrays ``[n_i, d]`` or one array ``[sets, n, d]``. ``fit`` reads only ``d``
    from it. Beyond the result, ``transform`` needs about 50 MB. For a set too large for
    that, it needs a float64 copy and about 1 kB per element.

    Args:
        n_slices: ``L``.
        n_quantiles: ``M``.
        random_state: Draws the directions. Rows are comparable only if they come from the same
            ones.

    Attributes:
        directions_: Unit vectors, ``[n_slices, d]``. They come in blocks of ``d`` orthogonal
            ones, which lowers the noise.

    Examples:
        >>> import numpy as np
        >>> sets = [np.zeros((3, 2)), np.full((5, 2), 2.0)]
        >>> rows = SetEmbedding(random_state=0).fit_transform(sets)
        >>> rows.shape, round(float(np.linalg.norm(rows[0] - rows[1])), 6)
        ((2, 4096), 2.0)
    """

    def __init__(
        self, n_slices: int = 128, n_quantiles: int = 32, random_state: Any = None
    ) -> None:
        self.n_slices, self.n_quantiles, self.random_state = n_slices, n_quantiles, random_state

    def fit(self, X: Any, y: Any = None) -> "SetEmbedding":
        """Draws the directions. ``y`` is ignored."""
        slices, bands = (
            check_count(key, getattr(self, key)) for key in ("n_slices", "n_quantiles")
        )
        _require_sets(X)
        width = _as_set(next(iter(X)), 0).shape[1]
        random = check_random_state(self.random_state)
        frames = [
            np.linalg.qr(random.standard_normal((width, min(width, slices - first))))
            for first in range(0, slices, width)
        ]
        self.directions_ = np.concatenate([(q * np.sign(r.diagonal())).T for q, r in frames])
        self.n_features_in_, self._n_features_out = width, slices * bands
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns ``[sets, n_slices * n_quantiles]``: float32 if the first set is, else float64."""
        check_is_fitted(self)
        _require_sets(X)
        slices = len(self.directions_)
        bands = self._n_features_out // slices
        out, done = np.empty((len(X), slices, bands), _as_set(next(iter(X)), 0).dtype), 0
        for batch in self._batches(X, bands):
            points = torch.from_numpy(np.concatenate(batch, dtype=np.float64))
            sizes = np.array([len(one) for one in batch])
            step = max(_BATCH_VALUES // max(len(points), len(batch) * bands), 16)
            for first in range(0, slices, step):
                directions = torch.from_numpy(self.directions_[first : first + step].copy())
                means = _band_means(points @ directions.T, sizes, bands)
                out[done : done + len(batch), first : first + step] = (
                    means / (slices * bands) ** 0.5
                )
            done += len(batch)
        return out.reshape(len(X), -1)

    def _batches(self, sets: Iterable[Any], bands: int) -> Iterator[list[np.ndarray]]:
        batch: list[np.ndarray] = []
        size, widest = 0, max(self.directions_.shape)
        for number, given in enumerate(sets):
            one = _as_set(given, number)
            if one.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"Expected {self.n_features_in_} features in every set, as fit saw, but set "
                    f"{number} has shape {list(one.shape)}. Put each element in a separate row"
                )
            added = max(len(one), bands) * widest
            if batch and size + added > _BATCH_VALUES:
                yield batch
                batch, size = [], 0
            batch.append(one)
            size += added
        yield batch


def _band_means(slices: torch.Tensor, sizes: np.ndarray, bands: int) -> np.ndarray:
    """Maps ``[N, L]`` to ``[sets, L, bands]``, by integrating each quantile function."""
    ptr = np.concatenate([[0], sizes.cumsum()])
    values = sort_sets(slices, ptr=torch.from_numpy(ptr))[0].numpy()
    means = np.empty((len(sizes), values.shape[1], bands))
    for s, (start, end) in enumerate(pairwise(ptr)):
        # Centre on the median, so that the running sums do not cancel.
        n, centre = end - start, values[(start + end) // 2].copy()
        centred = values[start:end] - centre
        row, remainder = np.divmod(np.arange(bands + 1) * n, bands)
        row, remainder = row.clip(max=n - 1), remainder + bands * (row == n)
        integral = bands * centred.cumsum(0)[row] - (bands - remainder)[:, None] * centred[row]
        means[s] = (np.diff(integral, axis=0) / n + centre).T
    return means


def _require_sets(sets: Any) -> None:
    if isinstance(sets, str | dict) or not hasattr(sets, "__len__") or hasattr(sets, "columns"):
        raise TypeError(
            f"Expected a list of arrays [elements, features], got {type(sets).__name__}. Pass "
            f"list(sets), or the column of a table that holds the sets"
        )
    if len(sets) == 0:
        raise ValueError("Expected at least one set, got none. Pass a list of arrays")


def _as_set(given: Any, number: int) -> np.ndarray:
    if np.ma.is_masked(given):
        raise ValueError(f"Set {number} has masked values. Fill them in, or remove their rows")
    if isinstance(given, torch.Tensor):
        given = given.detach().to("cpu", torch.promote_types(given.dtype, torch.float32))
    try:
        one = check_array(
            given,
            dtype=[np.float64, np.float32],
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
        )
    except ValueError as error:
        raise ValueError(
            f"Expected finite numbers in equally long rows in set {number}: {error}"
        ) from error
    if one.ndim != 2 or len(one) == 0:
        raise ValueError(
            f"Expected each set as [elements, features] with at least one element, but set "
            f"{number} has shape {list(one.shape)}. Pass one set as [x], sets of numbers as "
            f"columns x[:, None], and leave out empty sets, which have no distance"
        )
    return one
