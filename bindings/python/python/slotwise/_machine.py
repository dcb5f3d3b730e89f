"""`lease`: a part of this machine, from the account that all of a user's processes share."""

import logging
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from types import TracebackType
from typing import NoReturn

from slotwise import _native
from slotwise._descriptions import AnyRequest, Request
from slotwise._errors import warn_of_lease

_LOG = logging.getLogger("slotwise")
_TERMS = {"amounts", "tag", "addresses", "avoiding_addresses"}

# Both are for each process id, since a forked child inherits them. Only Unix has `_native.Machine`.
_machines: "dict[int, _native.Machine]" = {}
_claims: "dict[_native.Claim, tuple[int, str | None]]" = {}


class MachineLease:
    """What `lease` returns. It ends on `release()` or at the end of a `with` block.

    If it is collected before that, it stays held, with a warning, and `leases` finds it again. If
    it is never released, it ends once its process has gone, with the children that it has forked
    since and every process that carries its `environment()`.

    Attributes:
        tag: The tag of the request that it serves, or `None`.
    """

    def __init__(self, claim: "_native.Claim", tag: str | None, *, warns: bool) -> None:
        self._claim, self._process, self._warns = claim, os.getpid(), warns
        self.tag = tag

    @property
    def released(self) -> bool:
        """Whether it has been released."""
        return self._claim.released

    def addresses(self, resource: str) -> list[str]:
        """For `"gpu"`, its GPUs as `CUDA_VISIBLE_DEVICES` names them."""
        return list(self.shares(resource))

    def shares(self, resource: str) -> dict[str, Fraction]:
        """For `"gpu"`, the share held of each GPU."""
        if resource != "gpu":
            raise ValueError(f"there is no pool {resource!r}; only 'gpu' has addresses here")
        return dict(self._claim.gpus())

    def held(self, resource: str) -> Fraction:
        """How much it holds in all of `"gpu"`, of `"cpu"`, or of `"memory"` in bytes."""
        if resource not in ("gpu", "cpu", "memory", "mem"):
            raise ValueError(f"there is no resource {resource!r}; give gpu, cpu or memory")
        if self.released:
            return Fraction(0)
        if resource == "gpu":
            return sum(self.shares("gpu").values(), Fraction(0))
        cpus, memory = self._claim.quantities()
        return cpus if resource == "cpu" else memory

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these GPUs, and cap its frameworks there."""
        return dict(self._claim.environment())

    def release(self) -> None:
        """Give back what is held. Calling it again does nothing."""
        if self._process != os.getpid():
            raise RuntimeError("only the process that took a lease can release it")
        self._claim.release()
        _claims.pop(self._claim, None)

    def __enter__(self) -> "MachineLease":
        if self.released:
            raise ValueError("this has been released and holds nothing; ask again")
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # A child that was forked inside the block leaves it too.
        if self._process == os.getpid():
            self.release()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MachineLease) and self._claim is other._claim

    def __hash__(self) -> int:
        return id(self._claim)

    def __repr__(self) -> str:
        return f"<MachineLease: {self._claim}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a lease belongs to its process; pass on its environment(), or lease there")

    def __del__(self) -> None:
        if self._warns and not self.released and self._process == os.getpid():
            warn_of_lease(str(self._claim), "slotwise.leases()", depth=3)


def lease(request: AnyRequest, *, timeout: float | None = None) -> MachineLease:
    """Wait for a part of this machine, beside all other processes and runs of this user.

    `request` names `"gpu"`, `"cpu"` and `"memory"`, as in `{"gpu": 0.25}` or
    `{"gpu": "6000MiB", "memory": "8GiB"}`. A `Request` may add a `tag`, which `slotwise status`
    shows, and `addresses` or `avoiding_addresses` of `"gpu"`.

    It waits for up to `timeout` seconds, or for ever. Other threads run meanwhile, and Ctrl-C ends
    the wait. It raises `Refusal` when the time is up or if the request can never fit, and `OSError`
    if the account cannot be used.
    """
    if not hasattr(_native, "Machine"):
        raise NotImplementedError("slotwise.lease needs Unix; on Windows, use WSL")
    amounts, tag, only, avoided = request, None, None, None
    if isinstance(request, Request):
        for term, value in vars(request).items():
            if value is not None and term not in _TERMS:
                raise ValueError(f"a lease of this machine cannot have {term}")
        amounts, tag = request.amounts, request.tag
        only, avoided = _gpus(request.addresses), _gpus(request.avoiding_addresses)
    assert not isinstance(amounts, Request)
    process = os.getpid()
    machine = _machines.get(process) or _machines.setdefault(process, _native.Machine())
    claim = machine.claim(amounts, (tag, only, avoided or []), timeout, _tell)
    _claims[claim] = process, tag
    return MachineLease(claim, tag, warns=True)


def leases() -> list[MachineLease]:
    """This process's live leases of the machine, those whose objects were collected included."""
    return [
        MachineLease(claim, tag, warns=False)
        for claim, (process, tag) in _claims.copy().items()
        if process == os.getpid()
    ]


def _gpus(addresses: Mapping[str, Sequence[str | int]] | None) -> list[str] | None:
    if not addresses:
        return None
    if set(addresses) != {"gpu"}:
        raise ValueError(f"only 'gpu' has addresses here, and the request names {list(addresses)}")
    if isinstance(addresses["gpu"], str):
        raise TypeError("a pool's addresses must be a list, not str")
    return [str(address) for address in addresses["gpu"]]


def _tell(message: str) -> None:
    _LOG.warning("slotwise: %s", message)
