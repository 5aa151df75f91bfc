"""Draft a job's spec from a bug report. This reads text with patterns, and runs nothing."""

from bisector.drafts.assembly import MAX_REPORT, draft
from bisector.drafts.document import Draft

__all__ = ["MAX_REPORT", "Draft", "draft"]
