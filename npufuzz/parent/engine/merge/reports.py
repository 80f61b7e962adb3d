"""Add up the JSON reports of several runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from npufuzz.common.model.profile import Profile
from npufuzz.common.model.runtimes import key_of
from npufuzz.common.model.signature import Signature
from npufuzz.common.model.target import TargetInfo, TargetRequest
from npufuzz.common.stored import ledger
from npufuzz.parent.corpus.case_file import CaseFile
from npufuzz.parent.corpus.files import check_version, reading
from npufuzz.parent.engine.merge.groups import finding_of
from npufuzz.parent.importers.json_report import Report, TargetReport
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import Summary, TargetSummary


def findings_in(report: Report) -> dict[Finding, str]:
    """With the name of each one's target."""
    found = {}
    for each in report.findings:
        key = report.key(each.target)
        finding = finding_of(CaseFile(each.case.decode(), {key: each.record}, each.former_ids), key)
        finding = replace(
            finding, found_at_s=each.found_at_s, hits=each.hits, acceptance=each.acceptance
        )
        found[finding] = each.target
    return found


def added_up(reports: Mapping[Path, Report], *, with_support: bool) -> Summary:
    """Without findings. `with_support` reads each case of the ledgers, which is slow."""
    seeds = {report.seed for report in reports.values()}
    summary = Summary(seeds.pop() if len(seeds) == 1 else None)
    targets: dict[str, TargetSummary] = {}
    parts: dict[object, Path] = {}
    for path, report in reports.items():
        part = (report.seed, report.shard, *report.by_target) if report.shard else path
        if (first := parts.setdefault(part, path)) != path:
            summary.problems.append(f"{first} and {path} are both of shard {report.shard}")
            continue
        summary.elapsed_s = max(summary.elapsed_s, report.elapsed_s)
        summary.notes += [each for each in report.notes if each not in summary.notes]
        summary.problems += [f"{path}: {each}" for each in report.problems]
        if report.exit_status in (3, 130):
            summary.problems.append(f"{path}: its run ended early, with {report.exit_status}")
        for name, own in report.by_target.items():
            target = targets.setdefault(name, _empty_summary(name, report.key(name), own))
            if (own.device, own.versions) != (target.info.device, target.info.versions):
                summary.notes.append(f"{path} ran on another device or other versions of {name}")
            if own.baseline and (own.baseline.get("support_lost") or own.baseline.get("drifted")):
                summary.notes.append(f"{path} has lost support or drift since its baseline")
            _add(target, own)
            _add_ledger(path, target, own, with_support)
            fixed = (each for each in report.fixed if key_of(each.target) == target.info.key)
            target.fixed += [each for each in fixed if each not in target.fixed]
    summary.targets = list(targets.values())
    summary.problems += _missing_shards(list(reports.values()))
    return summary


def _missing_shards(reports: Sequence[Report]) -> list[str]:
    """A job that died without a report must not let the merged result pass."""
    problems = []
    for targets in dict.fromkeys(tuple(each.by_target) for each in reports if each.shard):
        shards = {each.shard for each in reports if each.shard and tuple(each.by_target) == targets}
        for count in sorted({shard.partition("/")[2] for shard in shards}):
            every = (f"{number + 1}/{count}" for number in range(int(count)))
            if missing := [each for each in every if each not in shards]:
                problems.append(f"there is no report of shard {', '.join(missing)}")
    return problems


def _empty_summary(name: str, key: str, own: TargetReport) -> TargetSummary:
    info = TargetInfo(
        name=name,
        key=key,
        device_type=key,
        profile=Profile(),
        checks_fallback=own.fallback_checked,
        **own.model_dump(include={"device", "versions", "settings", "simulated", "faults"}),
    )
    request = TargetRequest(name=name, faults=own.faults)
    return TargetSummary(request, info, tolerances=own.tolerances, elsewhere=True)


def _add(target: TargetSummary, own: TargetReport) -> None:
    tally = target.tally
    for op, counts in own.ops.items():
        tally.ops[op] += Counter(counts)
        tally.cases += sum(counts.values())
        tally.compared += counts.get("passed", 0) + counts.get("failed", 0)
    for each in own.not_compared:
        tally.count_reason(each.op, each.outcome, each.reason, each.cases)
    for op, coverage in own.coverage.items():
        tally.coverage[op].update(coverage.decode())
    tally.chains += own.chains
    tally.signatures.counted_elsewhere += own.signatures
    tally.formats.update(own.formats)
    tally.cards.update(own.cards)
    tally.cpu_wrong.update(own.cpu_wrong)
    tally.fallback_unknown.update(own.fallback_unknown)
    tally.waivers.total_elements += own.elements
    for name, waived in own.waivers.items():
        tally.waivers.cases[name] += waived.cases
        tally.waivers.elements[name] += waived.elements
    target.set_aside |= own.set_aside
    target.unchecked += own.unchecked_failures
    target.fuzz_s = max(target.fuzz_s, own.fuzz_s)


def _add_ledger(path: Path, target: TargetSummary, own: TargetReport, with_support: bool) -> None:
    if own.ledger is None:
        return
    check_version(path, own.ledger.format_version, ledger.FORMAT_VERSION)
    target.ledger = target.ledger or ledger.Ledger()
    with reading(path, "its ledger is damaged: "):
        target.ledger.add_packed(own.ledger.packed)
        for batch in ledger.batches_of(own.ledger.packed) if with_support else ():
            for entry in batch:
                target.tally.count_support(Signature.of(entry.decoded()), entry.outcome)


def as_reported(kept: Finding, occurrences: Sequence[Finding], target: TargetSummary) -> Finding:
    """The finding as one run would report it, if that run had seen all these occurrences."""
    accepted = [each.acceptance for each in occurrences]
    # A stored record may be milder than what the runs saw, and --fail-on goes by that.
    worst = min((*occurrences, kept), key=lambda each: each.failure.severity).failure
    return replace(
        kept,
        failure=worst if worst.severity < kept.failure.severity else kept.failure,
        target=replace(kept.target, name=target.info.name),
        hits=sum(each.hits for each in occurrences),
        found_at_s=min(each.found_at_s for each in occurrences),
        acceptance=accepted[0] if all(accepted) else None,
    )
