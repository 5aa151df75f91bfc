"""The three levels of evidence for a run's distance: the server's log-probabilities, the job's model, and neither."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, NamedTuple

from bisector.capture import Reply, Token
from bisector.oracles.records import Asked, Endpoints, NoScorer
from bisector.oracles.reference.distance import Cost, Fork, divergence, excess_gap, first_fork, gap, is_greedy

# Nats per token. Changes of precision down to 8 bits reach 0.002, and 4-bit weights cost ten times that or more.
HARMLESS = 0.005
SPREAD = 3  # two runs of one build may be this many times further apart than a few runs happened to show
# Nats taken off a total before it is divided by the tokens, so that a few unlucky ones cannot make a run bad.
GAP_ALLOWANCE, DIVERGENCE_ALLOWANCE = 1.0, 0.2
# Gaps and divergence estimate one quantity. A divergence this many times the gaps comes from a change in how the
# server reports probabilities, such as before or after the temperature.
IMPLAUSIBLE = 10
SCORED_RUNS = 3  # good runs that the job's model reads; each costs a pass over every answer


class Place(NamedTuple):
    """Which answer of a run."""

    prompt: str
    repeat: int  # how many earlier answers had the same prompt
    extra: bool  # the prompt is one of ours


Answers = Mapping[Place, Reply]


def by_place(replies: Sequence[Reply], extra: Sequence[Reply] = ()) -> Answers:
    seen: Counter[str] = Counter()
    answers = {}
    for number, reply in enumerate([*replies, *extra]):
        answers[Place(reply.prompt, seen[reply.prompt], number >= len(replies))] = reply
        seen[reply.prompt] += 1
    return answers


def read_differently(one: Reply, other: Reply) -> bool:
    counts = {one.prompt_tokens, other.prompt_tokens}
    return len(counts) == 2 and None not in counts


@dataclass(frozen=True)
class Distance:
    nats: float = 0.0  # per token
    place: Place | None = None  # the answer that shows the difference best
    fork: Fork | None = None


class Texts:
    """With no probabilities there is no distance, only the place where the wording changes."""

    source: Literal["server", "model", "texts"] = "texts"

    def __init__(self, good: Sequence[Answers], endpoints: Endpoints) -> None:
        self.good, self.endpoints = good, endpoints

    def distance(self, run: Answers) -> Distance:
        forks = ((place, self.fork(place, reply)) for place, reply in run.items())
        return next((Distance(0.0, place, fork) for place, fork in forks if fork), Distance())

    def fork(self, place: Place, reply: Reply) -> Fork | None:
        return _latest([_fork_between(_words(good.text), _words(reply.text)) for good in self.at(place)])

    def noise(self) -> float:
        """The largest distance between the good build and itself."""
        return 0.0

    def at(self, place: Place) -> list[Reply]:
        return [run[place] for run in self.good if place in run]

    def _comparable(self, run: Answers) -> Answers:
        """Leaves out answers for which the builds read different prompts, if ours can stand in for them.

        Ours always count, so a template that has really broken is still found.
        """
        if not any(place.extra for place in self.good[0]):
            return run
        return {
            place: reply
            for place, reply in run.items()
            if place.extra or not all(read_differently(good, reply) for good in self.at(place))
        }

    def _is_greedy(self, place: Place, repeats: Sequence[Sequence[Token]]) -> bool:
        return is_greedy(repeats, declared=place.extra or place.prompt in self.endpoints.greedy)

    def _worst(self, run: Answers, nats: float, costs: Mapping[Place, Cost]) -> Distance:
        forks = {place: fork for place, reply in run.items() if (fork := self.fork(place, reply))}
        place = max(forks, key=lambda one: forks[one].gap + costs.get(one, Cost()).per_token(), default=None)
        return Distance(nats, place, forks[place]) if place else Distance()


class ServerLogprobs(Texts):
    source = "server"

    def distance(self, run: Answers) -> Distance:
        run, gaps, divergences = self._comparable(run), {}, {}
        for place, reply in run.items():
            repeats = [good[place].tokens for good in self.good if self._same_context(place, good, run)]
            found = [divergence(tokens, reply.tokens) for tokens in repeats]
            divergences[place] = max(found, key=lambda cost: cost.tokens, default=Cost())
            if self._is_greedy(place, repeats):
                count, fork = max((first_fork(tokens, _written(reply)) for tokens in repeats), key=lambda one: one[0])
                gaps[place] = Cost(fork.gap if fork else 0.0, count)
        nats = _furthest(gaps, GAP_ALLOWANCE)
        reported, seen = (sum(costs[place].nats for place in gaps) for costs in (divergences, gaps))
        if reported <= IMPLAUSIBLE * seen + DIVERGENCE_ALLOWANCE:
            nats = max(nats, _furthest(divergences, DIVERGENCE_ALLOWANCE))
        return self._worst({place: run[place] for place in run if divergences[place].tokens} or run, nats, divergences)

    def fork(self, place: Place, reply: Reply) -> Fork | None:
        forks = [first_fork(good.tokens, _written(reply))[1] for good in self.at(place)]
        return _latest(forks) or super().fork(place, reply)

    def _same_context(self, place: Place, good: Answers, run: Answers) -> bool:
        """A later turn of a conversation can be compared only if the replies before it were the same."""
        earlier = [one for one in run if one.prompt in self.endpoints.earlier.get(place.prompt, ())]
        return place in good and all(good.get(one) == run[one] for one in earlier)

    def noise(self) -> float:
        others = ([*self.good[:i], *self.good[i + 1 :]] for i in range(len(self.good)))
        measures = (ServerLogprobs(rest, self.endpoints) for rest in others)
        return max(measure.distance(run).nats for measure, run in zip(measures, self.good, strict=True))


class ModelScores(Texts):
    """The job's model reads the answers of both builds, so a way in which it differs from the engine cancels out."""

    source = "model"

    def __init__(self, good: Sequence[Answers], endpoints: Endpoints) -> None:
        super().__init__(good[:SCORED_RUNS], endpoints)
        self.known: dict[Asked, Sequence[Token]] = {}
        # A script does not say whether it uses the chat template, but the good build's answers fit one way better.
        trial = [reply for reply in good[0].values() if reply.prompt and reply.text.strip()][:2]
        self._have_read(trial, True, False)
        fits = {chat: [gap(token) for reply in trial for token in self._read(reply, chat)] for chat in (True, False)}
        self.chat = min(fits, key=lambda chat: sum(fits[chat]) / len(fits[chat]) if fits[chat] else float("inf"))

    def distance(self, run: Answers) -> Distance:
        run = self._comparable(run)
        self._have_read([*run.values(), *(good for place in run for good in self.at(place))], self.chat)
        repeats = {place: [self._read(good, self.chat) for good in self.at(place)] for place in run}
        greedy = {place for place in run if self._is_greedy(place, repeats[place])}

        def excess(places: Collection[Place]) -> Cost:
            # Repeats of one text are no more evidence of the good build's gaps than the text once.
            usual = {(good.prompt, good.text): good for place in places for good in self.at(place)}.values()
            answers = [run[place] for place in places if any(repeats[place])]
            return excess_gap(*([self._read(reply, self.chat) for reply in side] for side in (usual, answers)))

        pools = [*_pools(greedy), run.keys() - greedy]
        nats = max(excess(pool).per_token(GAP_ALLOWANCE) for pool in pools)
        return self._worst(run, nats, {place: excess([place]) for place in run})

    def fork(self, place: Place, reply: Reply) -> Fork | None:
        read = self._read(reply, self.chat)
        forks = [_fork_between(self._read(good, self.chat), read) for good in self.at(place)]
        return (_latest(forks) if read else None) or super().fork(place, reply)

    def _read(self, reply: Reply, chat: bool) -> Sequence[Token]:
        return self.known.get((reply.prompt, reply.text.strip(), chat), ())

    def _have_read(self, replies: Iterable[Reply], *ways: bool) -> None:
        """All at once, as the model may have to be loaded for each call."""
        asked = dict.fromkeys((reply.prompt, reply.text.strip(), chat) for reply in replies for chat in ways)
        new = [one for one in asked if one[0] and one[1] and one not in self.known]
        self.known.update(zip(new, self.endpoints.score(new), strict=True))


def best_measure(good: Sequence[Answers], endpoints: Endpoints) -> tuple[Texts, str]:
    """With the texts alone, also why there is nothing better."""
    if any(len(token.top) > 1 for reply in good[0].values() for token in reply.tokens):
        return ServerLogprobs(good, endpoints), ""
    if not any(reply.prompt for reply in good[0].values()):
        return Texts(good, endpoints), "the prompt is not known. List it in `prompts`, and name the model in `models`"
    try:
        return ModelScores(good, endpoints), ""
    except NoScorer as refusal:
        return Texts(good, endpoints), str(refusal)


def _pools(places: Collection[Place]) -> Iterator[list[Place]]:
    """A fault may touch every answer a little, or only those to the job's prompts, or only one."""
    yield list(places)
    yield [place for place in places if not place.extra]
    yield from ([place] for place in places)


def _furthest(costs: Mapping[Place, Cost], allowance: float) -> float:
    return max(sum((costs[place] for place in pool), Cost()).per_token(allowance) for pool in _pools(costs))


def _written(reply: Reply) -> str:
    """Tokens, unlike the text, include reasoning and tool calls."""
    return "".join(token.text for token in reply.tokens) or reply.reasoning or reply.text


def _latest(forks: Sequence[Fork | None]) -> Fork | None:
    """The fork from the good run that agrees for longest. There is none if any agrees throughout."""
    return max(filter(None, forks), key=lambda fork: len(fork.before)) if forks and all(forks) else None


def _words(text: str) -> list[Token]:
    return [Token(word, 0.0, {}) for word in re.findall(r"\s*(?:\w{1,20}|\S)", text.strip())]


def _fork_between(good: Sequence[Token], run: Sequence[Token]) -> Fork | None:
    for place, (one, other) in enumerate(zip_longest(good, run, fillvalue=Token("", 0.0, {}))):
        if one.text != other.text:
            fork = Fork("".join(token.text for token in run[:place]), one.text, other.text)
            return (
                replace(fork, best_logprob=one.logprob, chosen_logprob=other.logprob) if one.top and other.top else fork
            )
    return None
