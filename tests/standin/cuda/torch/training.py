"""Layers and an optimiser that allocate, and learn nothing."""

import time
import types


class Sequential:
    def __init__(self, *layers):
        pass

    def to(self, device):
        return self

    def parameters(self):
        return []

    def __call__(self, inputs):
        return inputs * 1


class SGD:
    def __init__(self, parameters, lr, momentum):
        pass

    def zero_grad(self):
        pass

    def step(self):
        time.sleep(0.002)


Linear = GELU = Sequential
functional = types.SimpleNamespace(mse_loss=lambda outputs, targets: outputs.max())
