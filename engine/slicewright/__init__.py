"""Proven-optimal gang placement and preemption for Kubernetes accelerator clusters.

    scheduler = slicewright.Scheduler(slicewright.Policy(), slicewright.load(["cluster.yaml"]).entities)
    decisions = scheduler.plan(scheduler.pending(), now=int(time.time()))

The types are in `slicewright.model`, and the gRPC client is in `slicewright.client`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slicewright.core.scheduler import Scheduler
    from slicewright.manifests import load, read_policy
    from slicewright.model import AuditError, InputError, LimitError, Policy, SlicewrightError

__version__ = "0.1.0"
__all__ = [
    "AuditError",
    "InputError",
    "LimitError",
    "Policy",
    "Scheduler",
    "SlicewrightError",
    "__version__",
    "load",
    "read_policy",
]

# Every import of a submodule runs this file, so the names above load only when they are used.
_HOMES = {"Scheduler": "core.scheduler", "load": "manifests", "read_policy": "manifests"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'model')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
