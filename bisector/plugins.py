"""Finds the search spaces, oracles, detectors and recipes that are installed: ours, and those of other packages."""

import importlib
import pkgutil
from functools import cache
from typing import Any, Literal

from bisector.errors import Fault

# For each kind of plug-in: the package whose modules hold ours, and the name under which a module offers its own.
BUILT_IN = {
    "spaces": ("bisector.spaces", "SPACE"),
    "oracles": ("bisector.oracles", "ORACLE"),
    "detectors": ("bisector.oracles.detectors", "DETECTOR"),
    "recipes": ("bisector.engines.recipes", "RECIPE"),
}


@cache
def installed(kind: Literal["spaces", "oracles", "detectors", "recipes"]) -> dict[str, Any]:
    """Each plug-in by its `name`. Another package adds one with an entry point in the group `bisector.KIND`."""
    from importlib.metadata import entry_points

    package, attribute = BUILT_IN[kind]
    names = [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    offered = [getattr(importlib.import_module(f"{package}.{name}"), attribute, None) for name in names]
    groups = [one if isinstance(one, tuple) else (one,) for one in offered if one]
    plugins = {plugin.name: plugin for group in groups for plugin in group}
    for point in entry_points(group=f"bisector.{kind}"):
        try:
            plugin = point.load()
            taken = plugins.setdefault(plugin.name, plugin) is not plugin
        except Exception as error:
            raise Fault(f"the plug-in {point.value} cannot be loaded ({error}); mend or uninstall it") from error
        if taken:
            raise Fault(f"the plug-in {point.value} is named {plugin.name!r}, as another is; uninstall one of them")
    return dict(sorted(plugins.items()))
