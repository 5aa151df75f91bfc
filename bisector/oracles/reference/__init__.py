"""`reference`: a run is bad when it is further from the good build than a harmless change explains."""

from bisector.oracles.records import OracleKind
from bisector.oracles.reference.learning import learn

ORACLE = OracleKind("reference", learn, needs_good=True, wants_server=True)
