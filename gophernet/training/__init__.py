"""Training a model, and predicting with it."""

from .divergence import DivergenceError
from .fitting import fit
from .history import EarlyStopping, History
from .prediction import predict

__all__ = ["DivergenceError", "EarlyStopping", "History", "fit", "predict"]
