"""Judges tell broken model output from healthy. Importing this package loads neither NumPy nor any model."""

from bisector.judges.assessment import FAMILIES, Assessment, Judge
from bisector.judges.choice import choose_judge, open_judge
from bisector.judges.default_model import DEFAULT_MODEL

__all__ = ["DEFAULT_MODEL", "FAMILIES", "Assessment", "Judge", "choose_judge", "open_judge"]
