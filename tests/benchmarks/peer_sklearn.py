"""The dense workloads in scikit-learn. Its losses are fixed, so it runs only those with cross-entropy."""

import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier


class Sklearn:
    name = "scikit-learn"

    def __init__(self, workload):
        ours = workload.model()
        self.weights = weights = [np.array(parameter.numpy().T, order="C") for parameter in ours.parameters()]

        class FromOurWeights(MLPClassifier):
            def _init_coef(self, fan_in, fan_out, dtype):
                return weights[2 * len(self.coefs_)], weights[2 * len(self.coefs_) + 1]

        hidden, activation = [len(bias) for bias in weights[1:-2:2]], type(ours[1]).__name__.lower()
        self.classes = np.arange(workload.classes)
        self.model = FromOurWeights(hidden, activation, alpha=0, batch_size=workload.batch, shuffle=False)

    def train(self, x, y, epochs):
        with warnings.catch_warnings(action="ignore"):
            for _ in range(epochs):
                self.model.partial_fit(x, y, classes=self.classes)

    def outputs(self, x):
        for w, b in zip(self.weights[:-2:2], self.weights[1:-2:2], strict=True):
            x = np.tanh(x @ w + b) if self.model.activation == "tanh" else np.maximum(x @ w + b, 0)
        return x @ self.weights[-2] + self.weights[-1]
