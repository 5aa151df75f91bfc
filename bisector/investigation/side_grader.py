"""Judges runs for a symptom other than the headline, while the stored verdicts stay those of the main search."""

from functools import cached_property

from bisector.investigation.corrections import Corrections
from bisector.investigation.grading import RunGrader
from bisector.investigation.step import MAIN, served_by
from bisector.oracles import Judgement
from bisector.store.journal import Observation


class SideGrader(RunGrader):
    @cached_property
    def corrections(self) -> Corrections:
        """A person's verdicts are about the headline."""
        return Corrections()

    def judgement(self, run: Observation) -> Judgement:
        if run.verdict is None and served_by(run.search) != MAIN:  # it was made for this symptom
            return super().judgement(run)
        return self.oracle.judge(self.step.capture(run))

    def verdict(self, run: Observation) -> str:
        return self.step.cached(f"verdict/{self.oracle.key}/{run.number}", lambda: self.judgement(run).verdict)
