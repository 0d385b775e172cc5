"""Training a model, and predicting with it."""

from .fitting import fit
from .history import EarlyStopping, History
from .prediction import predict
from .trouble import DivergenceError

__all__ = ["DivergenceError", "EarlyStopping", "History", "fit", "predict"]
