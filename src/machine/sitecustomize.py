"""Holds GPU frameworks to a job's share of memory. slotwise puts this first on PYTHONPATH.

Each cap is set as its framework is imported, when its release and the user's own settings are
known. A lower cap of the user's stays. Nothing here may stop a program, on any Python 3.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

JAX_NAMES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
# PyTorch reads the second only if the first is unset.
TORCH_NAMES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
TORCH_OPTION = "per_process_memory_fraction"
# Earlier releases stop with an error at that option.
FIRST_TORCH_WITH_OPTION = (2, 10)


def lowest(cap: float, *settings: str) -> float:
    for setting in settings:
        try:
            own = float(setting)
        except ValueError:
            continue
        cap = own if 0 < own < cap else cap
    return cap


def cap_jax(fraction: float, mib: int) -> None:
    # JAX refuses to start if both names are set.
    names = [name for name in JAX_NAMES if name in os.environ] or [JAX_NAMES[1]]
    cap = lowest(fraction, *(os.environ.pop(name, "") for name in names))
    os.environ[names[0]] = str(cap)


def cap_cupy(fraction: float, mib: int) -> None:
    name = "CUPY_GPU_MEMORY_LIMIT"
    own = os.environ.get(name, "").strip()
    if not own.endswith("%"):
        os.environ[name] = str(int(lowest(mib << 20, own)))
    elif lowest(100 * fraction, own[:-1]) == 100 * fraction:
        os.environ[name] = str(mib << 20)


def cap_tensorflow(fraction: float, mib: int) -> None:
    name = "TF_PER_DEVICE_MEMORY_LIMIT_MB"
    os.environ[name] = str(int(lowest(mib, os.environ.get(name, ""))))


def torch_release(spec: "ModuleSpec") -> "tuple[int, ...]":
    """From the record beside the package that is being imported. With none, it counts as old."""
    releases = []
    for name in os.listdir(os.path.dirname(os.path.dirname(spec.origin or ""))):
        numbers = name[len("torch-") :].split(".")[:2]
        is_record = name.startswith("torch-") and name.endswith(("dist-info", "egg-info"))
        if is_record and all(number.isdigit() for number in numbers):
            releases.append(tuple(map(int, numbers)))
    return min(releases, default=())


def cap_torch(fraction: float, spec: "ModuleSpec") -> None:
    name = next((name for name in TORCH_NAMES if name in os.environ), TORCH_NAMES[0])
    options = [option for option in os.environ.get(name, "").split(",") if option]
    own = [option for option in options if option.strip().startswith(TORCH_OPTION)]
    options = [option for option in options if option not in own]
    fraction = lowest(fraction, *(option.partition(":")[2] for option in own))
    if torch_release(spec) >= FIRST_TORCH_WITH_OPTION:
        os.environ[name] = ",".join([*options, TORCH_OPTION + ":" + str(fraction)])
        return
    if own:
        # A parent with a later PyTorch has left it there.
        os.environ[name] = ",".join(options)
    # The call below opens a context on its GPU, which each of a job's ranks must not do on all.
    if "," not in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
        cap_old_torch(fraction, spec.loader)


def cap_old_torch(fraction: float, loader: "Any") -> None:
    """Has PyTorch set the cap as it first turns to CUDA, so that forking is safe until then."""
    load = loader.exec_module

    def load_and_cap(torch: "Any") -> None:
        def cap() -> None:
            try:
                torch.cuda.set_per_process_memory_fraction(fraction)
            except Exception as error:
                print("slotwise: PyTorch is not capped:", error, file=sys.stderr)

        del loader.exec_module
        load(torch)
        if hasattr(getattr(torch, "cuda", None), "_lazy_call"):
            torch.cuda._lazy_call(cap)

    loader.exec_module = load_and_cap


class Watcher:
    """Sees each import first, and leaves the finding to the finders behind it."""

    def __init__(self) -> None:
        self.caps = {"jax": cap_jax, "cupy": cap_cupy, "tensorflow": cap_tensorflow}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch" and name not in self.caps:
            return None
        spec = None
        try:
            fraction, mib = os.environ["SLOTWISE_GPU_CAP"].split(",")
            if name in self.caps:
                self.caps[name](float(fraction), int(mib))
                return None
            behind = sys.meta_path[sys.meta_path.index(self) + 1 :]
            specs = (it.find_spec(name, path, target) for it in behind if hasattr(it, "find_spec"))
            spec = next(filter(None, specs), None)
            if spec is not None:
                cap_torch(float(fraction), spec)
        except (KeyError, ValueError, OSError, AttributeError):
            pass
        return spec


def run_the_next_sitecustomize() -> None:
    """This file hides the one that the user or the distribution has, so it hands over to that."""
    here, own = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


sys.meta_path.insert(0, Watcher())
run_the_next_sitecustomize()
