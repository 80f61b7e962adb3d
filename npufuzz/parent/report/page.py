"""A run as one HTML page that needs no other file."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from npufuzz.common.model.coverage import RANGES
from npufuzz.common.text import wording
from npufuzz.common.text.audit import kernel_text
from npufuzz.parent.report import audit, overview
from npufuzz.parent.report.comparison import comparison
from npufuzz.parent.report.coverage import coverage_facts, range_text, size_tables
from npufuzz.parent.report.disagreements import disagreements, verdict_text
from npufuzz.parent.report.error_plot import error_plot
from npufuzz.parent.report.heatmap import heatmap
from npufuzz.parent.report.model_tree import model_trees
from npufuzz.parent.report.support import support_matrix
from npufuzz.parent.report.timeline import timeline
from npufuzz.parent.summary.attachments import Picture, Script
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary


@dataclass(frozen=True)
class _Card:
    anchor: str
    finding: Finding
    target: TargetSummary
    picture: Picture | str | None
    script: Script | str

    @property
    def standing(self) -> str:
        return "accepted" if self.finding.acceptance else self.finding.failure.severity


def html_page(
    run: overview.Overview,
    scripts: Mapping[Finding, Script | str],
    pictures: Mapping[Finding, Picture | str],
) -> str:
    """In place of a script or a picture, a string says why there is none."""
    cards = {
        finding: _Card(
            f"f{run.summary.targets.index(target)}-{finding.id}",
            finding,
            target,
            pictures.get(finding),
            scripts.get(finding, "the report was cut short"),
        )
        for finding, target in run.findings
    }
    worst_last = list(cards.values())[::-1]
    javascript = _asset("page.js")
    template = _environment().get_template("page.html")
    return template.render(
        run=run,
        cards=cards,
        anchor_of_case={card.finding.id: card.anchor for card in worst_last},
        timeline=timeline(list(cards), run.summary.elapsed_s)
        if cards and not run.summary.audit
        else None,
        disagreements=disagreements(run.summary),
        style=_asset("page.css"),
        javascript=javascript,
        javascript_hash=base64.b64encode(hashlib.sha256(javascript.encode()).digest()).decode(),
        version=version("npufuzz"),
        date=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
    )


def _asset(name: str) -> Markup:
    return Markup((files("npufuzz.parent.report") / "templates" / name).read_text("utf-8"))


def _as_text(value: object) -> object:
    return wording.printable_lines(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("npufuzz.parent.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    environment.globals.update(
        overview=overview,
        audit_text=audit,
        error_plot=error_plot,
        kernel_text=kernel_text,
        model_trees=model_trees,
        wording=wording,
        comparison=comparison,
        coverage_facts=coverage_facts,
        size_tables=size_tables,
        range_text=range_text,
        RANGES=RANGES,
        heatmap=heatmap,
        support_matrix=support_matrix,
        verdict_text=verdict_text,
    )
    return environment
