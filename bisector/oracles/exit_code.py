"""`exit-code`: any failure is the bug, as with `git bisect run`."""

from bisector.capture import Capture
from bisector.oracles.base import BaseOracle, blame, generated, showing
from bisector.oracles.records import Judgement, OracleKind
from bisector.output.failure import Failure


class ExitCode(BaseOracle):
    name = key = "exit-code"

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        if failure:
            return blame("bad", capture, failure)
        return showing("good", "It ran without error.", generated(capture))


ORACLE = OracleKind("exit-code", lambda spec, endpoints: ExitCode(), reads_text=False)
