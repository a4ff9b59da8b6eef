"""Point cloud datasets: `read_clouds` gives `Clouds`, whose batches the other functions alter."""

from pyg_setpool.data.clouds.arrays import read_modelnet_c
from pyg_setpool.data.clouds.augment import AUGMENTATIONS, fixed_sample, subsample
from pyg_setpool.data.clouds.corruptions import CORRUPTIONS, corrupt
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.clouds.read import count_clouds, read_clouds

__all__ = [
    "AUGMENTATIONS",
    "CORRUPTIONS",
    "Clouds",
    "corrupt",
    "count_clouds",
    "fixed_sample",
    "read_clouds",
    "read_modelnet_c",
    "subsample",
]
