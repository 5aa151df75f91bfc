"""Generated text that is broken by itself: gibberish, loops, or nothing at all."""

from collections.abc import Iterator

from bisector.oracles.base import generated
from bisector.oracles.coherence.oracle import learn_coherence
from bisector.oracles.detector import Detector, Gravity, Symptom
from bisector.oracles.records import Endpoints
from bisector.output.failure import was_run
from bisector.output.logs import is_prose


def learn(endpoints: Endpoints) -> Iterator[Symptom]:
    first = (endpoints.clean("good") or endpoints.clean("bad"))[:1]
    # Learning may load a model, which a test script that fails has no need of.
    fails = any(run.failed and was_run(run) for run in endpoints.bad)
    if endpoints.keen or not fails or any(is_prose(generated(run)) for run in first):
        yield learn_coherence(endpoints)


DETECTOR = Detector("text", Gravity.BROKEN_TEXT, learn)
