"""A state whose arrays lie end to end, so that it is saved and restored without a step for each."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class Form:
    """The arrays' names and shapes, in order."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.where, start = {}, 0
        for name, shape in shapes:
            self.where[name] = slice(start, start + math.prod(shape)), shape
            start += math.prod(shape)


# Equal forms are then one object. If not, the slow way by names is taken, with the same result.
form_of = lru_cache(maxsize=4096)(Form)


class FlatState(Mapping[str, np.ndarray]):
    def __init__(self, form: Form, values: np.ndarray) -> None:
        self.form, self.flat = form, values

    def __getitem__(self, name: str) -> np.ndarray:
        where, shape = self.form.where[name]
        return self.flat[where].reshape(shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.form.where)

    def __len__(self) -> int:
        return len(self.form.where)
