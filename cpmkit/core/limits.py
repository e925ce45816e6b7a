"""Size limits, checked before memory is spent."""

from cpmkit.core.errors import InputError

MAX_ELEMENTS = 10_000_000
MAX_DENSE_CELLS = 50_000_000
MAX_RANKED_ACTIONS = 100_000
MAX_OPEN_DECISIONS = 100_000
MAX_OPEN_NUMBERS = 30_000_000
MAX_CONTEXT_COLUMNS = 500


def check_size(count: int, limit: int, what: str, cure: str) -> None:
    """Refuse `count` of `what` (a plural noun) above `limit`; `cure` is a sentence that says what to do."""
    if count > limit:
        raise InputError(f"{count:,} {what} are more than the limit of {limit:,}. {cure}")


def check_elements(count: int) -> None:
    """Refuse a problem with too many elements."""
    check_size(count, MAX_ELEMENTS, "elements", "Split the problem, or list only the elements that can be chosen.")
