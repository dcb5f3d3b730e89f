"""Exact slot accounting: who holds which share of which GPU or core.

>>> from slotwise import Allocator, Pool
>>> host = Allocator({"gpu": Pool(["0", "1"]), "memory": 64 << 30})
>>> with host.acquire({"gpu": 0.25, "memory": 4 << 30}) as lease:
...     lease.addresses("gpu"), host.free("gpu")
(['0'], Fraction(7, 4))

`lease` shares this machine's GPUs among processes. Within one process, `Allocator` keeps the
accounts of one host and `Cluster` those of many. `slotwise.dask` tells each Dask task which devices
are its own. Nothing stops a process from using more than it was granted.
"""

import os as _os

from slotwise import _native
from slotwise._allocator import Allocator
from slotwise._descriptions import Gang, Partitions, Pool, Profile, Request
from slotwise._errors import Refusal, StalePlan, UnreleasedLease
from slotwise._machine import MachineLease, lease, leases
from slotwise._native import Change, Cluster, Lease, Placement, Plan

__version__: str = _native.VERSION

if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(after_in_child=_native.note_fork)

__all__ = [
    "Allocator",
    "Change",
    "Cluster",
    "Gang",
    "Lease",
    "MachineLease",
    "Partitions",
    "Placement",
    "Plan",
    "Pool",
    "Profile",
    "Refusal",
    "Request",
    "StalePlan",
    "UnreleasedLease",
    "lease",
    "leases",
]
