"""The answer to "at which phi would the estimate cross this value?"."""

from typing import Self

import numpy as np

from surveyblend.core.types import FloatArray


class TippingPoint(float):
    """A value of phi, or NaN where there is none, that prints as a sentence.

    Attributes
    ----------
    statement : str
        The sentence.
    """

    statement: str

    @classmethod
    def of(cls, phi: float, value: float, path: FloatArray, max_phi: float) -> Self:
        """Describe a crossing, given the estimates along the possible values of phi."""
        point = cls(phi)
        point.statement = f"The estimate crosses {value:g} at phi = {phi:.3f}."
        if np.isnan(phi):
            point.statement = (
                f"No phi from 0 to {max_phi:.3g} takes the estimate to {value:g}: "
                f"it stays between {path.min():.4g} and {path.max():.4g}."
            )
            if max_phi < 1:
                point.statement += " A larger phi would imply a negative variance."
        return point

    def __repr__(self) -> str:
        return self.statement
