"""Find the commit that broke an inference engine. `run` does it in this process, and `Client` asks a service."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bisector.client import Client
    from bisector.runtime.local import run

__all__ = ["Client", "__version__", "run"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """Each is imported when it is first used, so that `import bisector` stays quick."""
    if module := {"Client": "bisector.client", "run": "bisector.runtime.local"}.get(name):
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'bisector' has no attribute {name!r}")
