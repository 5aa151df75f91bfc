"""The demo: a real model, two small engines, and histories with planted bugs."""

from bisector.demo.history import make_repository
from bisector.demo.job import MODEL, demo_spec, download_model, fluent_spec, operator_spec

__all__ = ["MODEL", "demo_spec", "download_model", "fluent_spec", "make_repository", "operator_spec"]
