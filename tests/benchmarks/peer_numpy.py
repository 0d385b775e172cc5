"""The dense workloads in the NumPy-based peers: autograd, MyGrad and scikit-learn."""

import warnings

import numpy as np

from .ours import batches
from .workloads import RATE


class ByHand:
    """The network and optimizer written out, as users of autograd and MyGrad do."""

    def __init__(self, workload):
        model = workload.model()
        self.workload, self.activation, self.steps = workload, type(model[1]).__name__, 0
        self.weights = [np.array(parameter.numpy().T, order="C") for parameter in model.parameters()]
        self.averages = [np.zeros((2, *w.shape), np.float32) for w in self.weights]

    def forward(self, weights, x):
        activate = self.activations[self.activation]
        if self.workload.squared:
            for w in weights:
                x = activate(x @ w)
            return x
        for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            x = activate(x @ w + b)
        return x @ weights[-2] + weights[-1]

    def loss(self, weights, x, y):
        outputs = self.forward(weights, x)
        return ((outputs - y) ** 2).sum() / (2 * len(x)) if self.workload.squared else self.cross_entropy(outputs, y)

    def train(self, x, y, epochs):
        for batch in batches(x, y, self.workload.batch) * epochs:
            self.steps += 1
            for w, g, (mean, square) in zip(self.weights, self.gradients(*batch), self.averages, strict=True):
                if self.workload.optimizer == "sgd":
                    w -= 10 * RATE * g
                    continue
                mean += 0.1 * (g - mean)
                square += 0.001 * (g * g - square)
                w -= RATE / (1 - 0.9**self.steps) * mean / (np.sqrt(square / (1 - 0.999**self.steps)) + 1e-8)

    def outputs(self, x):
        return np.asarray(self.forward(self.weights, x))


class Autograd(ByHand):
    name = "autograd"

    def __init__(self, workload):
        import autograd
        import autograd.numpy as anp
        from autograd.scipy.special import expit

        def cross_entropy(outputs, y):
            shifted = outputs - autograd.tracer.getval(outputs).max(1, keepdims=True)
            return (anp.log(anp.exp(shifted).sum(1)) - shifted[np.arange(len(y)), y]).sum() / len(y)

        super().__init__(workload)
        self.activations = {"Sigmoid": expit, "Tanh": anp.tanh, "ReLU": lambda x: x * (x > 0)}
        self.cross_entropy, self.grad = cross_entropy, autograd.grad(self.loss)

    def gradients(self, x, y):
        return self.grad(self.weights, x, y)


class MyGrad(ByHand):
    name = "MyGrad"

    def __init__(self, workload):
        import mygrad
        from mygrad import nnet

        super().__init__(workload)
        mygrad.turn_memory_guarding_off()
        self.activations = {"Sigmoid": nnet.sigmoid, "Tanh": mygrad.tanh, "ReLU": nnet.relu}
        self.cross_entropy = nnet.softmax_crossentropy
        self.tensors = [mygrad.tensor(w, copy=False) for w in self.weights]

    def gradients(self, x, y):
        self.loss(self.tensors, x, y).backward()
        return [tensor.grad for tensor in self.tensors]


class Sklearn:
    """Its losses are fixed, so it runs only the cross-entropy workloads."""

    name = "scikit-learn"

    def __init__(self, workload):
        from sklearn.neural_network import MLPClassifier

        self.network = ByHand(workload)
        start = self.network.weights

        class FromOurWeights(MLPClassifier):
            def _init_coef(self, fan_in, fan_out, dtype):
                return start[2 * len(self.coefs_)], start[2 * len(self.coefs_) + 1]

        hidden, activation = [len(bias) for bias in start[1:-2:2]], self.network.activation.lower()
        self.classes = np.arange(workload.classes)
        self.model = FromOurWeights(hidden, activation, alpha=0, batch_size=workload.batch, shuffle=False)

    def train(self, x, y, epochs):
        with warnings.catch_warnings(action="ignore"):
            for _ in range(epochs):
                self.model.partial_fit(x, y, classes=self.classes)

    def outputs(self, x):
        self.network.activations = {"Tanh": np.tanh, "ReLU": lambda x: np.maximum(x, 0)}
        return self.network.outputs(x)
