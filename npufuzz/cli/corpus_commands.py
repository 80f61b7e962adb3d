"""The commands that read and annotate the corpus: list, show and accept."""

import json as json_module
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from npufuzz.cli import options as o
from npufuzz.cli.output import STDOUT, console_for, print_error, write_json
from npufuzz.cli.parsing import Names, items
from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.common.model.runtimes import RUNTIMES, full_name, key_of

if TYPE_CHECKING:
    from npufuzz.common.stored.records import Record
    from npufuzz.parent.corpus.last_seen import LastSeen


def _keys(targets: Names) -> list[str]:
    return [key_of(target) for target in items(targets)]


def _finish(problems: list[str]) -> None:
    for problem in problems:
        print_error(problem)
    raise typer.Exit(2 if problems else 0)


def _last_seen(corpus: Path, problems: list[str]) -> "LastSeen":
    """The cases are still shown if their dates cannot be read."""
    from npufuzz.parent.corpus.last_seen import LastSeen, read_last_seen

    try:
        return read_last_seen(corpus)
    except UsageError as error:
        problems.append(str(error))
        return LastSeen()


def list_cases(
    flags: o.SelectionFlags,
    target: Annotated[
        Names, typer.Option(metavar="NAME", help="Only what was seen on this target.")
    ] = None,
    corpus: o.CorpusFolder = o.DEFAULT_CORPUS,
    json: o.Json = None,
) -> None:
    """List the stored cases."""
    from npufuzz.parent.corpus.acceptances import readable_acceptances
    from npufuzz.parent.corpus.store import Corpus
    from npufuzz.parent.report.listing import listing_rows, print_listing

    chosen, keys = flags.selection(), _keys(target)
    stored = Corpus(corpus).load()
    files = [file for file in stored.files if chosen.includes_case(file.case)]
    if stored.files and chosen.ops and not files:
        known = sorted({file.case.op for file in stored.files})
        raise unknown_name("op in this corpus", chosen.ops[0], known)
    entries = readable_acceptances(corpus, stored.problems)
    rows = listing_rows(files, entries, _last_seen(corpus, stored.problems))
    rows = [row for row in rows if not keys or row["target"] in keys]
    write_json(json, rows)
    if json != STDOUT:
        print_listing(console_for(), rows, corpus)
    _finish(stored.problems)


def show(
    name: Annotated[str, typer.Argument(metavar="ID", help="An ID, its start, or a case file.")],
    script: Annotated[
        bool, typer.Option("--script", help="Print a reproducer that runs without npufuzz.")
    ] = False,
    unittest: Annotated[
        bool, typer.Option("--unittest", help="Print it as a test in torch_npu's own style.")
    ] = False,
    markdown: Annotated[
        bool,
        typer.Option("--markdown", help="Print a bug report, with the environment and the script."),
    ] = False,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="The target that the script is for.")
    ] = None,
    imports: o.Imports = None,
    start_timeout: o.StartTimeout = None,
    corpus: o.CorpusFolder = o.DEFAULT_CORPUS,
    json: o.Json = None,
) -> None:
    """Show one stored case, or print it as a standalone script or a bug report."""
    from npufuzz.cli.waiting import worker_on_cpu
    from npufuzz.common.protocol.api import WorkerApi
    from npufuzz.parent.corpus.acceptances import readable_acceptances
    from npufuzz.parent.corpus.store import Corpus
    from npufuzz.parent.report.bug_report import bug_report
    from npufuzz.parent.report.listing import dates_of, print_case

    file = Corpus(corpus).one(name)
    document: dict[str, Any] = {**json_module.loads(file.text()), "path": str(file.path)}
    problems: list[str] = []
    last_seen = _last_seen(corpus, problems)
    document["dates"] = {each: dates_of(file, each, last_seen) for each in file.seen}
    if script and unittest:
        raise UsageError("choose one of --script and --unittest")
    if markdown and (script or unittest):
        raise UsageError("--markdown holds the script, and goes without --script and --unittest")
    if markdown and not file.seen:
        raise UsageError(f"{file.id} has failed on no target yet, so there is no bug to report")
    key = "unittest" if unittest else "script"
    if script or unittest or markdown:
        with worker_on_cpu(imports, start_timeout) as worker:
            for step in file.case.steps:
                if step.op not in (ops := worker.ready().ops):
                    raise unknown_name("op", step.op, ops)
            record = _record_for_script(file.seen, target or "npu" * unittest)
            if file.edited:
                record = record.model_copy(update={"spot": None, "observed": None})
            worker.call(WorkerApi.load_plugin, target or "")
            document[key] = worker.call(
                WorkerApi.script, file.case, file.id, record, unittest=unittest
            )
    if markdown:
        key = "markdown"
        document[key] = bug_report(file, _seen_on(file.seen, target), document["script"])
    write_json(json, document)
    if json != STDOUT and key in document:
        print(document[key], end="")
    elif json != STDOUT:
        print_case(console_for(), file, readable_acceptances(corpus, problems), last_seen)
    _finish(problems)


def _seen_on(seen: Mapping[str, "Record"], target: str | None) -> str:
    """The target if the case failed on it, and otherwise a real one before a simulated one."""
    key = _keys([target or ""])[0]
    return key if key in seen else min(seen, key=lambda each: seen[each].simulated)


def _record_for_script(seen: Mapping[str, "Record"], target: str | None) -> "Record":
    """The target's own record, or else another target's record, adapted to this one."""
    from npufuzz.common.stored.records import Record

    other = seen[_seen_on(seen, target)] if seen else Record(kind="wrong_value", device_type="npu")
    key = _keys([target or ""])[0]
    if key in seen or (seen and not key):
        return seen.get(key, other)
    kind = key.partition(":")[0]
    if kind in RUNTIMES:
        detail = full_name(target or "").partition(":")[2] or RUNTIMES[kind].default
        settings = {RUNTIMES[kind].setting: detail}
        return other.model_copy(
            update={"runtime": kind, "device_type": "cpu", "settings": settings}
        )
    other = other.model_copy(update={"runtime": None})
    if key in ("", "npu", "sim"):
        settings = other.settings if other.device_type == "npu" else {}
        update = {"device_type": "npu", "settings": {"allow_internal_format": "auto", **settings}}
        return other.model_copy(update=update | {"versions": {"torch_npu": "", **other.versions}})
    versions = {name: each for name, each in other.versions.items() if name != "torch_npu"}
    return other.model_copy(update={"device_type": key, "settings": {}, "versions": versions})


def accept(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the failure is tolerated.")],
    names: Annotated[
        Names, typer.Argument(metavar="[ID]...", help="IDs, their starts, or case files.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every stored finding.")] = False,
    target: Annotated[
        Names,
        typer.Option(metavar="NAME", help="Default: each target on which the case failed."),
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="GLOB", help="Only on chips with such a name.")
    ] = "*",
    corpus: o.CorpusFolder = o.DEFAULT_CORPUS,
    json: o.Json = None,
) -> None:
    """Mark findings as known, so that they no longer fail a run. New ones still do."""
    from npufuzz.parent.corpus.acceptances import Acceptance, acceptances_file, add_acceptances
    from npufuzz.parent.corpus.store import Corpus
    from npufuzz.parent.report.cards import say

    if bool(names) == everything:
        raise UsageError("name the findings to accept, or give --all, but not both")
    if not reason.strip():
        raise UsageError("--reason must say why")
    stored, keys = Corpus(corpus).load(), _keys(target)
    files = stored.files if everything else [Corpus(corpus).one(name) for name in names or ()]
    entries = []
    for file in {file.id: file for file in files}.values():
        if not any(file.id == each.id for each in stored.files):
            raise UsageError(f"{file.path} is not in the corpus {corpus}: copy it there first")
        seen = [key for key in file.seen if not keys or key in keys]
        if not (everything or keys or seen):
            raise UsageError(f"{file.id} has failed on no target yet: name one with --target")
        for key in seen if everything else keys or seen:
            failure = file.seen[key].failure if key in file.seen else None
            entries.append(
                Acceptance(
                    id=file.id,
                    op=file.case.op,
                    target=key,
                    kind=failure.kind if failure else None,
                    severity=failure.severity if failure else "major",
                    reason=reason,
                    device=device,
                )
            )
    if not entries:
        raise UsageError(f"there are no findings to accept in {corpus}")
    add_acceptances(corpus, entries)
    console = console_for(json)
    for entry in entries:
        simulated = " (simulated NPU)" * (entry.target == "sim")
        say(console, f"accepted {entry.op} {entry.id} on {entry.target}{simulated}")
    say(console, f"review and commit {acceptances_file(corpus)}", "dim")
    write_json(json, [entry.model_dump(exclude_defaults=True) for entry in entries])
    _finish(stored.problems if everything else [])
