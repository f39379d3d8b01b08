"""A tensor whose elements are all one number."""

import weakref

from . import cuda


class Tensor:
    def __init__(self, size, compute):
        self.size = size
        weakref.finalize(self, cuda.release, cuda.allocate(size))
        cuda.launch(lambda: self.fill_(compute()))

    def fill_(self, value):
        self.value = value

    def __mul__(self, factor):
        return Tensor(self.size, lambda: self.value * factor)

    def __add__(self, term):
        return Tensor(self.size, lambda: self.value + term)

    def max(self):
        return Tensor(4, lambda: self.value)

    min = max

    def item(self):
        return self.value

    def backward(self):
        pass
