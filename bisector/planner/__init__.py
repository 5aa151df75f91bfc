"""Decides what to test next and when to stop. Pure: no I/O, no clock, no randomness. Start reading at `search`."""

from bisector.planner.bounds import lower_bound, upper_bound
from bisector.planner.followup import trial
from bisector.planner.records import Conclusion, Costs, GoodAncestor, Graph, Next, Probe, State, Tally
from bisector.planner.search import plan
from bisector.planner.walk import walk_back

__all__ = [
    "Conclusion",
    "Costs",
    "GoodAncestor",
    "Graph",
    "Next",
    "Probe",
    "State",
    "Tally",
    "lower_bound",
    "plan",
    "trial",
    "upper_bound",
    "walk_back",
]
