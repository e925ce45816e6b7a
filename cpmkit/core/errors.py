"""Every error that cpmkit raises on purpose."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any

# Control characters, and the marks that reverse the direction of what follows.
_ACTED_ON = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out what a terminal would act on, such as an escape code in a label. Line feeds and tabs stay."""
    return _ACTED_ON.sub(lambda found: ascii(found[0])[1:-1], text)


class CpmkitError(Exception):
    """The base of all cpmkit errors."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(CpmkitError, ValueError):
    """An argument or a file is wrong. Nothing was changed."""


class InfeasibleError(InputError):
    """No action meets the constraints."""

    # Searches catch this error by the thousand, so a diagnosis is made only when someone reads it.
    diagnose: Callable[[], str] | None = None

    def __str__(self) -> str:
        return super().__str__() + (printable(self.diagnose()) if self.diagnose else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return (type(self), (str(self),)) if self.diagnose else tuple(super().__reduce__())


class FeedbackError(InputError):
    """An observation or a decision id was refused. Nothing was recorded."""


class UnobservableError(InputError):
    """The feedback can never tell some actions apart."""


class IncompatibleError(InputError):
    """This learner cannot use this oracle."""


class BackendError(CpmkitError):
    """A backend could not answer."""


class UnsupportedError(BackendError, InputError):
    """The backend does not exist, or cannot take this problem, option or request."""


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """Return a sentence, with a leading space, that offers the nearest known name, or an empty string."""
    by_text = {str(each).casefold(): each for each in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_text, n=1)
    return f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""
