"""Spelling a typed context as the study knows it."""

from functools import cache

from cpmkit.io._header import heading_key
from cpmkit.io.contexts import Fields
from cpmkit.io.names import fold
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.study.study import Study


class Spelling:
    """Keeps `Rain` and `rain` one category, whichever file or flag they come from.

    Attributes:
        categories: The fields that hold names, even where those look like numbers.
    """

    def __init__(self, study: Study) -> None:
        with study.snapshot():
            learner, listed = study.to_learner(pending=False), study.notes.get("categories", [])
            self._fields = learner.belief.columns.fields() if isinstance(learner, StochasticLearner) else {}
            self._known = {name: values for name, values in self._fields.items() if values is not None}
        self.categories: list[str] = [*listed, *self._known]
        self._field, self._category = cache(self._find_field), cache(self._find_category)

    def of(self, context: Fields) -> Fields:
        """Return the context with the spellings that the study has learnt from. New names go in lower case."""
        named = {self._field(name): value for name, value in context.items()}
        return {name: self._category(name, each) if isinstance(each, str) else each for name, each in named.items()}

    def _find_field(self, name: str) -> str:
        alike = [each for each in self._fields if heading_key(each) == heading_key(name)]
        return name if name in alike else next(iter(alike), fold(name))

    def _find_category(self, field: str, name: str) -> str:
        alike = [each for each in self._known.get(field, ()) if fold(each) == fold(name)]
        return name if name in alike else next(iter(alike), name)
