"""A learned model as a linear recursion on its lags: what forecasts and exports start from."""

from dataclasses import dataclass
from functools import cached_property

from peterka.checks import Array
from peterka.models.base import Layout, places, prediction_layout
from peterka.models.structure import Structure
from peterka.numerics.blocks import whole_chunks


def _layout(structure: Structure) -> Layout:
    outputs, stride = len(structure.outputs), whole_chunks(len(structure.terms))
    return (
        *prediction_layout(outputs),
        ("noise_cov", (outputs, outputs)),
        ("beta", (outputs, stride)),
        ("history", (structure.depth + 1, structure.channels)),
        ("doubt", (structure.doubt_size, structure.doubt_size)),
        ("root", (outputs, structure.parameters, stride)),
        ("spare", (structure.parameters, whole_chunks(structure.parameters + 1))),
    )


@dataclass
class Recursion:
    """Output j is predicted as the sum of beta[j, i] times `structure.terms[i]`, taken from `history`.

    history  [lag][channel]; lag 0 is the row being predicted, so only its inputs mean anything
    doubt    the covariance of imputed outputs and errors in the history, [lag - 1][channel] on each axis
    root     beta[j] has the covariance noise_cov[j, j] root[j]' root[j]
    """

    structure: Structure
    flat: Array
    observed: bool  # the inputs at lag 1 are only taken as held, until `apply`

    @staticmethod
    def length(structure: Structure) -> int:
        return places(_layout(structure))["spare"][0].stop

    @cached_property
    def _places(self) -> dict[str, tuple[slice, tuple[int, ...]]]:
        return places(_layout(self.structure))

    def __getitem__(self, key: str) -> Array:
        where, shape = self._places[key]
        return self.flat[where].reshape(shape)
