"""The codes of a job's notes. docs/spec.md says what each means."""

from typing import Annotated, Literal, get_args

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

AboutTheCulprit = Literal[
    "fails_before_culprit",
    "fails_after_fix",
    "newer_than_report",
    "borderline_text",
    "close_call",
    "text_changes_earlier",
    "crash_hides_broken_text",
    "symptoms",
    "symptom_begins",
    "corrected",
]
AboutVerification = Literal[
    "outage", "drift", "creep", "build_refuted", "earlier_change", "undoing_is_not_enough", "not_verified"
]
AboutTheEnds = Literal[
    "ends_differ", "ends_may_be_swapped", "score", "try_same_output", "no_text", "set_up", "cut_output"
]
AboutCandidates = Literal[
    "untestable",
    "new_crash",
    "patch_not_applied",
    "build",
    "shallow",
    "nearest_version",
    "tags_taken",
    "passed_over",
    "versions_reordered",
    "side_releases",
    "engine_not_in_image",
    "pythons_differ",
    "moves_together",
]
AboutTheSource = Literal[
    "commits_between",
    "commit_found",
    "source_differs",
    "source_untestable",
    "no_source",
    "no_commit_for_version",
    "search_the_tags",
    "dependencies_untested",
    "dependency_is_the_cause",
]
AboutFollowUps = Literal[
    "workaround",
    "no_workaround",
    "either_triggers",
    "layers",
    "no_divergence",
    "fewer_prompts",
    "prompts_not_reduced",
    "many_hunks",
    "revert_cures",
    "revert_does_not_cure",
    "revert_untestable",
    "move_is_harmless",
    "inner_unresolved",
    "follow_up_failed",
]
AboutTheMachine = Literal["text_judge", "topic_check", "topic_not_checked", "no_compiler_cache"]
AboutAWatch = Literal["watch_broken", "watch_fixed"]
Known = Literal[
    AboutTheCulprit,
    AboutVerification,
    AboutTheEnds,
    AboutCandidates,
    AboutTheSource,
    AboutFollowUps,
    AboutTheMachine,
    AboutAWatch,
]

# Our own code is held to these by the type checker. A plug-in, a stored job or a newer service may have others.
NoteCode = Annotated[
    Known,
    PlainValidator(str),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "examples": list(get_args(Known))}),
]
