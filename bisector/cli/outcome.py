"""Print how a job ended, and choose the exit status."""

import sys

from bisector.documents import JobDocument


def show(document: JobDocument, as_json: bool, *, local: bool = False) -> None:
    if as_json:
        print(document.model_dump_json(indent=2))
    elif document.result:
        from rich.console import Console

        from bisector.report import offers
        from bisector.report.terminal import report

        console = Console(highlight=False)
        for part in report(document, document.result):
            console.print(part, end="\n")
            console.print()
        if offers.only_a_person_can_tell(document):
            print(offers.ENDS_DIFFER)
            if local:
                print(f"  {offers.ASK}:     bisector run --continue {document.id} --ask")
                print(f"  {offers.FIND_CHANGE}:  bisector run --like {document.id} --oracle same-output")
            else:
                print(f"The job's page has the buttons '{offers.ASK}' and '{offers.FIND_CHANGE}'.")
        if offers.may_be_a_setting(document):
            print(
                f"{offers.DIAGNOSE}: {f'bisector diagnose --like {document.id}' if local else 'on the page of the job'}"
            )
        print(f"For a page to read or to attach to an issue: bisector page {document.id}")
    if document.status == "cancelled" and document.error and not (as_json or document.result):
        print(f"Job {document.id} is stopped: {document.error}")
    elif document.error:
        print(f"bisector: {document.error}", file=sys.stderr)
    elif not (as_json or document.result):
        print(f"Job {document.id} is {document.status}. {document.progress.doing}".strip())


def exit_code(document: JobDocument) -> int:
    if document.result:
        return 0 if document.result.outcome == "found" else 1
    return 3
