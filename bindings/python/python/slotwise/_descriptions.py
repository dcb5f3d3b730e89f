"""Plain data that describes hosts and requests. It is checked by the call that it is given to."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

Amount: TypeAlias = int | float | str | Fraction | Decimal


class _Description:
    def __post_init__(self) -> None:
        # A description can be used many times, and an iterator would be empty the second time.
        for name, value in vars(self).items():
            if value is None:
                continue
            for part in value.values() if isinstance(value, dict) else [value]:
                if hasattr(part, "__next__"):
                    raise TypeError(f"an iterator in {name} can be read only once; give a list")


@dataclass(frozen=True)
class Profile(_Description):
    """One way to cut a device: a run of `slices` from any of `starts`.

    Attributes:
        covers: The largest share that it serves, where that is less than its slices make.
        units: Its size, such as MiB. Without one it serves no request for units.
        exclusive: A device can have only one exclusive partition, which is granted only by name.
    """

    name: str
    starts: Sequence[int]
    slices: int
    _: KW_ONLY
    covers: Amount | None = None
    units: int | None = None
    exclusive: bool = False


@dataclass(frozen=True)
class Partitions(_Description):
    """A table of up to 32 profiles, for devices of up to 8 `slices`."""

    slices: int
    profiles: Sequence[Profile]


@dataclass(frozen=True)
class Pool(_Description):
    """One resource's addresses on one host, such as its GPUs or its cores.

    Attributes:
        addresses: Their names; or how many, to name them `"0"` upward; or a dict that gives each
            name a size in units, such as MiB, for requests like `"2000 units"`.
        groups: A number for each address, such as its NUMA node. A lease uses the fewest groups,
            and the same ones in each pool.
        slots: Cuts each address into this many, and charges a share the next whole slot up.
        strategy: Which address serves a share: `"pack"` (the default), `"spread"` or
            `"first-fit"`.
        capacities: Further resources of the same devices, such as `{"gpu_memory": 81559}`, each
            with one size for all addresses or a list of one for each.
        partitions: Serves parts of an address only as profiles, as with NVIDIA's MIG. It is
            `"a30"`, `"a100-40gb"`, `"a100-80gb"`, `"h100"`, `"h200"`, `"b200"` or a `Partitions`.
        links: A square matrix of scores, or the text that `nvidia-smi topo -m` prints. Several
            addresses are the set with the highest sum.
        labels: For each key, one value for all addresses or a list of one for each, such as
            `{"model": ["V100", "A100"]}`. A request's labels then choose among the addresses.
        cores: The physical core of each address. A request takes whole cores first.
        keep_groups_whole: Uses the fullest group that serves a request.
    """

    addresses: int | Sequence[str | int] | Mapping[str, int]
    _: KW_ONLY
    groups: Sequence[int] | None = None
    slots: int | None = None
    strategy: str | None = None
    capacities: Mapping[str, int | Sequence[int]] | None = None
    partitions: str | Partitions | None = None
    links: str | Sequence[Sequence[int]] | None = None
    labels: Mapping[str, str | Sequence[str]] | None = None
    cores: Sequence[int] | None = None
    keep_groups_whole: bool = False


@dataclass(frozen=True)
class Request(_Description):
    """Amounts with further terms. It can be given wherever a dict of amounts can.

    Attributes:
        tag: Names the owner in snapshots and on placements.
        max_groups: The most groups, such as NUMA nodes, that its addresses may lie in.
        node: The one node of a cluster that it may use.
        labels: The value, or a list of the values, that it needs for each key. That is a label of
            its addresses where a pool has the key, and otherwise of its node.
        addresses: For some pools, the only addresses that it may have.
        avoiding_nodes: Nodes that it may not use.
        avoiding_labels: As `labels`, with the values that it may not have.
        avoiding_addresses: For some pools, addresses that it may not have.
    """

    amounts: Mapping[str, Amount]
    _: KW_ONLY
    tag: str | None = None
    max_groups: int | None = None
    node: str | None = None
    labels: Mapping[str, str | Sequence[str]] | None = None
    addresses: Mapping[str, Sequence[str | int]] | None = None
    avoiding_nodes: Sequence[str] | None = None
    avoiding_labels: Mapping[str, str | Sequence[str]] | None = None
    avoiding_addresses: Mapping[str, Sequence[str | int]] | None = None


AnyRequest: TypeAlias = Mapping[str, Amount] | Request
Resources: TypeAlias = Mapping[str, Pool | Amount]


@dataclass(frozen=True)
class Gang(_Description):
    """Requests that are placed together or not at all, with rules for their nodes.

    Attributes:
        different_nodes: No two members share a node.
        within: A label, such as `"rack"`, that has one value on all the members' nodes.
        preferably_within: The same if there is room, and otherwise the few roomiest values.
        spread_over: A label among whose values the members are divided as evenly as room allows.
        at_most: The most members that may share a value of `spread_over`.
        budget: The most steps that the search may take. The default is 4,000,000.
    """

    members: Sequence[AnyRequest]
    _: KW_ONLY
    different_nodes: bool = False
    within: str | None = None
    preferably_within: str | None = None
    spread_over: str | None = None
    at_most: int | None = None
    budget: int | None = None
