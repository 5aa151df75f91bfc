"""Build candidates and run their scripts. Start reading at `builder.py`, then `making.py` and `finished.py`."""

from bisector.builds.builder import Builder
from bisector.builds.cache import forget_job, tidy
from bisector.builds.finished import Build
from bisector.builds.layout import Layout
from bisector.builds.python.indexes import IndexSettings, index_settings
from bisector.builds.stand_ins import Supplies
from bisector.builds.variables import used_by_build
from bisector.engines.models import pin_models
from bisector.engines.recipes import check_spec
from bisector.errors import Unbuildable
from bisector.execution.context import Job, Watch
from bisector.execution.sandbox import check_sandbox

__all__ = [
    "Build",
    "Builder",
    "IndexSettings",
    "Job",
    "Layout",
    "Supplies",
    "Unbuildable",
    "Watch",
    "check_sandbox",
    "check_spec",
    "forget_job",
    "index_settings",
    "pin_models",
    "tidy",
    "used_by_build",
]
