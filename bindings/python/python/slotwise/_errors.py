"""The exceptions. They pickle, so that one raised in a worker process reaches its client whole."""

import sys
import warnings
from fractions import Fraction
from typing import Literal

Reason = Literal["never", "fragmented", "busy", "queued", "timed_out", "closed"]


class Refusal(Exception):
    """A request was not granted, and nothing of it is held.

    Attributes:
        reason: `"never"` if it would not fit even with nothing held; `"busy"` if too little is
            free; `"fragmented"` if enough is free, but not on the right addresses; `"queued"` if
            an earlier waiter is owed the resource; `"timed_out"`; or `"closed"`.
        resource: The resource that fell short. If none is the cause it is `None`, and the figures
            are zero.
        search_ran_out: Whether the search for a gang stopped at its budget, so that there may be
            an answer which it did not find.
    """

    def __init__(
        self,
        message: str,
        reason: Reason,
        resource: str | None = None,
        figures: tuple[str, str, str] = ("0", "0", "0"),
        search_ran_out: bool = False,
    ) -> None:
        super().__init__(message, reason)
        self.reason = reason
        self.resource = resource
        self.search_ran_out = search_ran_out
        self._asked, self._free, self._largest_fit = figures

    def __str__(self) -> str:
        return str(self.args[0])

    @property
    def asked(self) -> Fraction | str:
        """What was asked of the resource: a number, or text such as `"2x0.5"` or `"500 units"`."""
        return _number_or_text(self._asked)

    @property
    def free(self) -> Fraction:
        """How much of the resource is free in all. In a pool, 1 is one whole address."""
        return Fraction(self._free)

    @property
    def largest_fit(self) -> Fraction | str:
        """The largest amount of the same form as `asked` that would fit now."""
        return _number_or_text(self._largest_fit)


class StalePlan(Exception):
    """A plan can no longer be carried out. Nothing has changed; make a new one."""


class UnreleasedLease(RuntimeWarning):
    """A lease was collected while it was held. It stays held, since its work may still run."""


def warn_of_lease(held: str, finder: str, depth: int = 2) -> None:
    if not sys.is_finalizing():
        message = f"a lease of {held} was never released, and stays held; {finder} finds it"
        warnings.warn(message, UnreleasedLease, stacklevel=depth)


def _number_or_text(amount: str) -> Fraction | str:
    try:
        return Fraction(amount)
    except ValueError:
        return amount
