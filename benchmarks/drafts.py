"""Score drafts on labelled bug reports.

usage: python benchmarks/drafts.py REPORTS.yaml

The file is a list of {url, text, comments, good, bad}. `good` and `bad` list every spelling of every version that the
report says works, or fails. drafts.txt has the addresses of the published figures' reports; their texts are their
authors', and are not kept here.
"""

import sys
from collections import Counter
from pathlib import Path

import yaml

from bisector.builds import check_spec
from bisector.drafts import draft
from bisector.errors import BadInput
from bisector.spec import parse_spec


def plain(version: str) -> str:
    return version.lower().removeprefix("v")


counts: Counter[str] = Counter()
for report in yaml.load(Path(sys.argv[1]).read_text(), yaml.BaseLoader):
    spec = draft(report["text"], report["url"].partition("/issues/")[0], comments=report.get("comments", [])).spec
    for end in ("bad", "good"):
        labels, drafted = {plain(label) for label in report[end]}, plain(spec.get(end, ""))
        counts[f"{end}: stated"] += bool(labels)
        if drafted in labels:
            counts[f"{end}: right"] += 1
        elif drafted or labels:
            counts[f"{end}: {'wrong' if drafted else 'asked for'}"] += 1
            print(f"{report['url']}: {end} is {drafted!r}, not one of {sorted(labels)}")
    try:
        check_spec(parse_spec(spec))
        counts["accepted"] += 1
    except BadInput as error:
        print(f"{report['url']}: refused, as {error}")
    counts["reports"] += 1
for name, count in sorted(counts.items()):
    print(f"{name}: {count}")
