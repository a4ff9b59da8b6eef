"""Image datasets: `read_images` gives `Images`, whose batches the other functions take."""

from pyg_setpool.data.images.augment import cutout, flip, random_crop
from pyg_setpool.data.images.dataset import Images
from pyg_setpool.data.images.features import Backbone, frozen_features, weights_digest
from pyg_setpool.data.images.read import count_images, read_images

__all__ = [
    "Backbone",
    "Images",
    "count_images",
    "cutout",
    "flip",
    "frozen_features",
    "random_crop",
    "read_images",
    "weights_digest",
]
