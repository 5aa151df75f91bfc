"""The job document, as `bisector run --json` and the API give it."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from bisector.note_codes import NoteCode

Status = Literal["queued", "running", "finished", "failed", "cancelled"]
Outcome = Literal["found", "range", "not_reproduced", "already_bad", "reversed", "untestable", "inconclusive"]
Verdict = Literal["good", "bad", "untestable"]
ACTIVE = ("queued", "running")
PASSING = ("not_reproduced", "reversed")  # the outcomes in which `bad` works


class Culprit(BaseModel):
    id: str = Field(description="A full SHA, a version or a value")
    title: str = Field("", description="A commit's subject, or the version or value in words")
    author: str = Field("", description="A commit's author")
    date: str = Field("", description="When it was made or published")
    url: str | None = Field(None, description="Its page, where its host has one")
    inner: "Culprit | None" = Field(None, description="The culprit inside a submodule, a dependency or a version")
    within: str | None = Field(None, description="For an inner culprit: the submodule's path, package or version")
    diffstat: str = Field("", description="The files that it changes")
    diff: str = Field("", description="Cut short when it is long")


class Suspect(BaseModel):
    id: str = Field(description="A full SHA, a version or a value")
    probability: float = Field(description="That it is the culprit")
    title: str = Field("", description="A commit's subject, or the version or value in words")
    url: str | None = Field(None, description="Its page, where its host has one")


class Note(BaseModel):
    code: NoteCode = Field(description="For programs. Plug-ins and other versions may give others than these")
    message: str = Field(description="For people")


class Counts(BaseModel):
    failures: int = Field(description="Runs that showed the bug")
    runs: int = Field(description="Runs that had a verdict")
    text: str = Field(description="In words, with a bound: '0 of 9 runs, so it probably fails less than…'")


class FailureCounts(BaseModel):
    before: Counts = Field(description="On the older side of the change")
    after: Counts = Field(description="On the newer side")


class FailureRate(BaseModel):
    before: float | None = Field(description="The share of runs that failed on the older side; null with no runs")
    after: float | None = Field(description="The same, on the newer side")


class Parting(BaseModel):
    """The first token at which an answer leaves the good build's, and what the good build thought of it."""

    prompt: str | None = Field(None, description="What was asked, if that is known")
    before: str = Field(description="The end of the text that the two answers share")
    good_token: str = Field(description="What the good build wrote next; empty if it stopped there")
    bad_token: str = Field(description="What this run wrote instead; empty if it stopped there")
    good_probability: float | None = Field(None, description="The good build's probability for `good_token`")
    bad_probability: float | None = Field(None, description="The good build's probability for `bad_token`")
    at_most: bool = Field(False, description="`bad_token` was not among the likeliest, so its probability is a bound")
    source: Literal["server", "model", "texts"] = Field(
        description="Who gave the probabilities: the good build's server, the job's model as a scorer, or nobody"
    )


class Sample(BaseModel):
    """One run's output, as evidence."""

    run: int = Field(description="The run's number")
    candidate: str = Field(description="What was run")
    text: str = Field(description="What was judged")
    span: tuple[int, int] | None = Field(None, description="The part of `text` that caused the verdict")
    reason: str = Field(description="Why it got its verdict")
    parting: Parting | None = Field(None, description="For the `reference` oracle; `reason` says the same in words")


class Look(Sample):
    """The first run of one end, and how it was read. `text` is what it generated, or else its error."""

    end: Literal["good", "bad"] = Field(description="Which end was run")
    source: str = Field(description="Where `text` was found, in words, such as 'standard output'")
    verdict: Verdict | None = Field(None, description="Null until the oracle has learnt enough to judge it")


class Evidence(BaseModel):
    good: Sample | None = Field(None, description="A run from the side that works")
    bad: Sample | None = Field(None, description="A run from the side that fails")


class Hunk(BaseModel):
    path: str = Field(description="The file that it changes")
    diff: str = Field(description="As a unified diff")


class FixTrial(BaseModel):
    verdict: Literal["fixed", "still_bad", "untestable"] = Field(description="Whether the bug is gone with it")
    name: str = Field(description="Its ref, or a name for its patch")
    reason: str = Field(description="What the verdict rests on")
    commit: str | None = Field(None, description="For a ref, the commit that it named when it was tried")
    tried_at: datetime | None = Field(None, description="When it was tried")


class Setting(BaseModel):
    """A row of the matrix table."""

    values: dict[str, str] = Field(
        description="Each variable with its value, and under `Changed` the engine's settings that differ"
    )
    verdict: Verdict = Field(description="Whether the bug shows with them")
    reason: str = Field(description="What the verdict rests on")


class Check(BaseModel):
    """One attempt to refute the answer."""

    kind: Literal["rebuilt", "undone", "lasts"] = Field(
        description="Fresh builds run in turn, the change undone on `bad`, or later candidates tested"
    )
    candidate: str = Field(description="The culprit that it is about")
    passed: bool = Field(description="False where undoing the change was not enough")
    text: str = Field(description="What was done and what came of it, as a sentence")
    runs: list[int] = Field([], description="The numbers of the runs that it rests on")
    untested: int | None = Field(
        None, description="lasts: the longest row of untested candidates, in which the break could have been healed"
    )


class Step(BaseModel):
    """A candidate at which a measurement changes by more than it does between other builds."""

    id: str = Field(description="The candidate")
    before: float = Field(description="What its parent measures")
    after: float = Field(description="What it measures")
    share: float = Field(description="Of the gap between the ends")


class SymptomReport(BaseModel):
    """One kind of observation that separates the two ends."""

    kind: str = Field(description="The detector that saw it, such as failure, text, contract, device, speed or memory")
    text: str = Field(description="In words that complete 'It…', such as 'is 3.1 times slower'")
    culprit: Culprit | None = Field(None, description="Where it begins. One that is not the job's is in `further` too")
    by: str | None = Field(None, description="With no culprit: a candidate by which it has begun, if one is known")
    confidence: float | None = Field(None, description="That `culprit` is where it begins")
    verification: list[Check] = Field([], description="For a symptom that had a search of its own")
    evidence: Evidence = Field(Evidence(), description="Likewise: a run from each side of where it begins")


class Observed(BaseModel):
    """A row of the table of the two ends. A cell is empty where that end does not show it."""

    name: str = Field(description="What was observed")
    good: str = Field(description="At the good end")
    bad: str = Field(description="At the bad end")


class Point(BaseModel):
    """What one candidate measured."""

    id: str = Field(description="The candidate")
    position: int = Field(description="Its place in the range, counted as in the picture")
    value: float = Field(description="Typical of its runs")
    runs: int = Field(description="How many runs measured it")


class Ends(BaseModel):
    good: list[str] = Field(description="The candidates that work")
    bad: str = Field(description="The candidate that fails")


class CommitsBetween(BaseModel):
    """The commits that lie between the last version before a change and the first version with it."""

    repo: str = Field(description="The repository that they are in")
    before: str = Field(description="The SHA of the older version")
    after: str = Field(description="The SHA of the newer version")
    url: str | None = Field(None, description="The page that compares the two, where the repository's host has one")
    total: int = Field(description="How many there are")
    commits: list[Culprit] = Field(description="Oldest first. Of a long range, only the newest 250")


class DependencyChange(BaseModel):
    name: str = Field(description="The package")
    before: str | None = Field(description="Its version beside the older candidate; null if it is not there")
    after: str | None = Field(description="Its version beside the newer candidate; null if it is not there")


class LayerError(BaseModel):
    layer: int = Field(description="Counted from 0")
    error: float = Field(description="The largest relative error of any of its tensors")


class Divergence(BaseModel):
    """Where a bad run's numbers first leave a good run's."""

    layer: int | None = Field(description="Counted from 0; null outside the layers")
    operator: str = Field(description="The module's class, or the operators since the last weight")
    name: str = Field(description="The module's path, or the weight's name")
    site: str = Field(description="The tensor that was compared, as in 'input of blk.5.attn_output.weight'")
    step: int = Field(description="The forward pass, counted from 0")
    error: float = Field(description="Relative to the good run's values")
    confirmed: bool = Field(description="The bad run heals when only this tensor is replaced with the good one")
    backend: str = Field(description="The device that computed it")
    not_finite: bool = Field(description="It holds a NaN or an infinity that the good run's does not")
    overflow: bool = Field(description="The right values do not fit in 16 bits")
    layers: list[int] = Field(description="Every layer in which the same operator errs")
    errors: list[LayerError] = Field(description="For each layer")
    hunks: list[Hunk] = Field(description="The culprit's hunks that mention the operator")


class Result(BaseModel):
    outcome: Outcome = Field(description="Only `found` names a culprit")
    change: Literal["regression", "fix"] = Field("regression", description="`fix` where `bad` is older than `good`")
    oracle: str = Field(description="What judged the runs")
    summary: str = Field(description="The answer, in a few sentences")
    symptoms: list[SymptomReport] = Field([], description="The headline first, then the others as they are placed")
    culprit: Culprit | None = Field(None, description="The first bad candidate, or the fix")
    further: list[Culprit] = Field(
        [], description="The other culprits, oldest first: later breaks, or the smaller steps of a measurement"
    )
    verification: list[Check] = Field([], description="What was checked before the answer was given")
    share: float | None = Field(None, description="metric: the culprit's step over the gap between the ends")
    steps: list[Step] = Field([], description="For a measurement: each step, oldest first. The largest is the culprit")
    curve: list[Point] = Field([], description="metric: every candidate that was measured, oldest first")
    confidence: float = Field(0.0, description="The probability that the answer is right, given the verdicts")
    judge_doubt: float | None = Field(
        None,
        description="The chance that the judge misread the culprit's or its parent's text, which repeating a run "
        "does not lessen. `confidence` leaves it out. Null where the oracle applies an exact rule",
    )
    suspects: list[Suspect] = Field([], description="The likeliest candidates first")
    failure_rate: FailureRate = Field(FailureRate(before=None, after=None), description="On each side of the change")
    failures: FailureCounts | None = Field(None, description="The counts behind `failure_rate`")
    notes: list[Note] = Field([], description="What to know before acting on it")
    next_step: str | None = Field(None, description="What to try, for every outcome but `found`")
    evidence: Evidence = Field(Evidence(), description="A run from each side")
    log: str | None = Field(None, description="The end of the log of an endpoint that cannot be tested")
    narrowed: Ends | None = Field(None, description="`good` and `bad` for a job over what is left of the range")
    ends: Ends | None = Field(None, description="The job's `good` and `bad`, as it resolved them")
    at: str | None = Field(None, description="The commit that was checked out, where the candidates are not commits")
    hardware: str = Field("", description="What the runs were made on")
    judge: str | None = Field(None, description="The judge of text, where one decided")
    models: dict[str, str] = Field({}, description="The revision that each model was pinned to")
    triggers: dict[str, list[str]] = Field(
        {}, description="For each setting that matters, the values with which it fails"
    )
    matrix: list[Setting] = Field([], description="Every setting that was tried")
    hunks: list[Hunk] = Field([], description="With `narrow`: the parts of the culprit that cause it")
    divergence: Divergence | None = Field(None, description="From a trace. If that names nothing, a note says why")
    fixes: list[FixTrial] = Field([], description="The verdict on each proposed fix")
    between: CommitsBetween | None = Field(None, description="For a search of versions whose repository is known")
    dependencies: list[DependencyChange] = Field(
        [], description="What differs between the two versions, when their source does not explain the change"
    )
    prompts: list[int] = Field(
        [], description="The fewest of the job's prompts that still show the bug, counted from 1. A note quotes them"
    )


class Cell(BaseModel):
    """Neighbouring candidates in the picture of the range. A tested or likely candidate has a cell to itself."""

    start: int = Field(description="Its place in the range, counted from 0")
    count: int = Field(description="How many candidates it holds")
    id: str = Field(description="The first candidate in the cell")
    probability: float = Field(description="That the culprit is one of them")
    good: int = Field(0, description="Their runs that passed")
    bad: int = Field(0, description="Their runs that failed")
    untestable: int = Field(0, description="Their runs with no verdict")


class Progress(BaseModel):
    doing: str = Field("", description="The step under way, in words")
    candidates: int | None = Field(None, description="How many the range holds")
    remaining: int | None = Field(None, description="How many may still be the culprit")
    seconds_left: float | None = Field(None, description="An estimate, for the search alone")
    notes: list[Note] = Field([], description="What has come up so far")
    picture: list[Cell] = Field([], description="The main search's range, oldest first")
    first_look: list[Look] = Field([], description="Each end that has run, good before bad. Kept when the job ends")
    observed: list[Observed] = Field([], description="The two ends side by side. Kept when the job ends")
    marks: dict[str, Verdict] = Field({}, description="The candidates that a person has marked as a whole")
    verdicts: list[dict[str, str]] = Field([], description="All that people have ruled, as a spec's `verdicts`")


class Activity(BaseModel):
    """A probe that is waiting or under way."""

    probe: int = Field(description="Its number")
    label: str = Field(description="What it tests")
    stage: str = Field(description="queued, checkout, download, setup, build or run")
    worker: str | None = Field(description="The worker's name; null while it waits")
    seconds: float = Field(description="Since a worker took it")
    log: str = Field(description="The end of its live log")


class Cost(BaseModel):
    builds: int = Field(description="Candidates that were built")
    downloads: int = Field(0, description="Prebuilt candidates that were fetched and unpacked, with nothing to build")
    runs: int = Field(description="Executions of the repro, or rounds of the prompts")
    server_starts: int = Field(0, description="How often an engine's server was started")
    tokens: int = Field(0, description="Those that the engine generated for prompts, where it says how many")
    seconds: float = Field(description="The time for which the job ran")


class Provisional(BaseModel):
    """The likely culprit, before it is verified, and what the job had cost when it was found."""

    id: str = Field(description="A full SHA, a version or a value")
    title: str = Field(description="A commit's subject, or the version or value in words")
    runs: int = Field(description="The runs made until then")
    builds: int = Field(description="The builds made until then")
    seconds: float = Field(description="The time taken until then")


class JobDocument(BaseModel):
    id: str = Field(description="Its id")
    status: Status = Field(description="`finished` means that it has a result, whatever the outcome")
    spec: dict[str, Any] = Field(description="As it was submitted. Other readers do not see its secrets")
    error: str | None = Field(description="Why it failed")
    result: Result | None = Field(description="Set as soon as the main answer is known; follow-ups then add to it")
    provisional: Provisional | None = Field(
        None, description="The first likely answer. It is kept when the job ends, and replaced if it is refuted"
    )
    watch: str | None = Field(None, description="The id of the watch that made this job as a check")
    cost: Cost = Field(description="What it has spent")
    progress: Progress = Field(description="How far it has come")
    activity: list[Activity] = Field([], description="What is being built or run now")
    created_at: datetime = Field(description="When it was submitted")
    ended_at: datetime | None = Field(description="Null until it ends")
    version: int = Field(description="Grows with every change but those to `activity`")

    @property
    def is_passed_check(self) -> bool:
        return bool(self.watch and self.result and self.result.outcome in PASSING)


class RunDocument(BaseModel):
    number: int = Field(description="Counted from 1 in each job")
    search: str = Field(description="`main`, or the follow-up that asked for it")
    candidate: str = Field(description="A full SHA, a version or a value")
    label: str = Field(description="The candidate, with any patch or setting")
    verdict: Verdict | None = Field(description="Null until it is judged")
    corrected: bool = Field(description="The verdict is a person's")
    reason: str = Field(description="Why the oracle judged it so")
    score: float | None = Field(description="What the oracle measured, if anything")
    text: str = Field(description="What was judged")
    span: tuple[int, int] | None = Field(description="The part of `text` that caused the verdict")
    stage: str = Field(description="Any but `run` means that it could not be built")
    seed: int = Field(description="Its `BISECT_SEED`")
    exit_code: int | None = Field(description="Null after a signal or a time-out")
    signal: int | None = Field(description="The signal that ended it")
    timed_out: bool = Field(description="It was stopped at its time limit")
    seconds: float = Field(description="How long it took")
    worker: str = Field(description="The worker's name")
    hardware: str = Field(description="What it ran on")
    log: str = Field(description="All that it printed. A long log is cut")
