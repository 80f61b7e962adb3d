"""A run's summary as JSON. docs/reference/files.md lists the keys, which programs rely on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from npufuzz.common.model.results import OUTCOMES
from npufuzz.common.stored.case_format import encode
from npufuzz.common.text import wording
from npufuzz.common.text.conditions import describe
from npufuzz.common.text.limits import limits_text
from npufuzz.parent.report.audit import audit_document, origin_document
from npufuzz.parent.report.comparison import changes_document
from npufuzz.parent.report.coverage import coverage_document
from npufuzz.parent.report.disagreements import disagreements
from npufuzz.parent.report.groups import groups_of
from npufuzz.parent.report.overview import Overview
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import SCHEMA_VERSION, TargetSummary


def run_report(run: Overview) -> dict[str, Any]:
    summary, targets = run.summary, run.summary.targets
    return {
        "schema_version": SCHEMA_VERSION,
        "exit_status": run.status,
        "targets": [target.info.name for target in targets],
        "simulated": run.simulated,
        "seed": summary.seed,
        "shard": summary.shard,
        "elapsed_s": round(summary.elapsed_s, 3),
        "fuzz_s": round(sum(target.fuzz_s for target in targets), 3),
        "cases": sum(target.tally.cases for target in targets),
        "compared": sum(target.tally.compared for target in targets),
        "waived": sum(target.tally.totals["waived"] for target in targets),
        "chains": sum(target.tally.chains for target in targets),
        "signatures": sum(int(target.tally.signatures) for target in targets),
        "ops": _ops(targets),
        "findings": [
            _finding(each) | (origin_document(each) if summary.audit else {})
            for each in summary.findings
        ],
        "groups": [
            {"target": g.target, "cause": g.cause, "findings": [each.id for each in g.findings]}
            for g in groups_of(summary.findings)
        ],
        "disagreements": disagreements(summary),
        "fixed": [entry.model_dump(exclude_defaults=True) for t in targets for entry in t.fixed],
        "by_target": {target.info.name: _target(target) for target in targets},
        **(
            {"limits": {op: limits_text(each) for op, each in summary.limits.items()}}
            if summary.limits
            else {}
        ),
        **({"audit": audit_document(summary.audit)} if summary.audit else {}),
        "notes": summary.notes,
        "problems": summary.problems,
    }


def _ops(targets: Iterable[TargetSummary]) -> dict[str, dict[str, int]]:
    totals: dict[str, Counter[Any]] = {}
    for target in targets:
        for op, counts in target.tally.ops.items():
            totals.setdefault(op, Counter()).update(counts)
    return {op: {outcome: totals[op][outcome] for outcome in OUTCOMES} for op in sorted(totals)}


def _target(target: TargetSummary) -> dict[str, Any]:
    info, tally = target.info, target.tally
    return {
        "key": info.key,
        "fuzz_s": round(target.fuzz_s, 3),
        "chains": tally.chains,
        "signatures": int(tally.signatures),
        "device": info.device,
        "simulated": info.simulated,
        "faults": list(info.faults),
        "versions": dict(info.versions),
        "settings": dict(info.settings),
        "fallback_checked": info.checks_fallback,
        "ops": _ops([target]),
        "coverage": {op: coverage_document(each) for op, each in sorted(tally.coverage.items())},
        "formats": dict(tally.formats),
        "cards": dict(sorted(tally.cards.items())),
        "set_aside": target.set_aside,
        "ready_at_s": round(target.ready_at_s, 3),
        "cpu_wrong": dict(tally.cpu_wrong),
        "elements": tally.waivers.total_elements,
        "waivers": {
            name: {"cases": cases, "elements": tally.waivers.elements[name]}
            for name, cases in tally.waivers.cases.most_common()
        },
        "fallback_unknown": dict(tally.fallback_unknown),
        "unchecked_failures": target.unchecked,
        "not_compared": [
            {"op": op, "outcome": outcome, "reason": reason, "cases": count}
            for op, reasons in sorted(tally.reasons.items())
            for (outcome, reason), count in (+reasons).most_common()
        ],
        "tolerances": [asdict(each) for each in target.tolerances],
        "baseline": changes_document(target),
        "ledger": target.ledger and target.ledger.document(),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    conditions = finding.record.conditions
    return {
        "id": finding.id,
        "target": finding.target.name,
        "op": finding.case.op,
        "kind": finding.failure.kind,
        "severity": finding.failure.severity,
        "accepted": finding.acceptance is not None,
        "acceptance": finding.acceptance and finding.acceptance.model_dump(exclude_defaults=True),
        "former_ids": list(finding.ids[1:]),
        "path": None if finding.path is None else str(finding.path),
        "elements": finding.case.elements,
        "steps": len(finding.case.steps),
        "found_at_s": round(finding.found_at_s, 3),
        "settled_at_s": finding.settled_at_s and round(finding.settled_at_s, 3),
        "only_on": finding.only_on or None,
        "call": finding.call_text,
        "detail": finding.record.detail,
        "needs": None if conditions is None else [describe(condition) for condition in conditions],
        "shrunk": finding.shrunk,
        "also_in": wording.other_ops(finding.case, finding.record),
        "seen_with": sorted(finding.seen_with),
        "flaky_rate": finding.flaky_rate,
        "hits": finding.hits,
        "stored": finding.stored,
        "case": encode(finding.case),
        "record": finding.record.document(),
    }
