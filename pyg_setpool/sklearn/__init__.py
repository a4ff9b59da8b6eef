"""scikit-learn estimators whose samples are sets."""

from pyg_setpool.sklearn.embedding import SetEmbedding
from pyg_setpool.sklearn.estimators import SetClassifier, SetRegressor

__all__ = ["SetClassifier", "SetEmbedding", "SetRegressor"]
