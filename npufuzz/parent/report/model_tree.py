"""A model's modules as a tree, with the findings in each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from npufuzz.common.protocol.audit_stream import Model
from npufuzz.parent.summary.finding import Finding


@dataclass
class Node:
    name: str
    path: str
    kind: str
    children: list["Node"] = field(default_factory=list)
    first: list[Finding] = field(default_factory=list)
    """The findings that were first met here."""
    later: list[Finding] = field(default_factory=list)

    @property
    def leads_to_a_first(self) -> bool:
        return any(each.first or each.leads_to_a_first for each in self.children)

    @property
    def wrong_inside(self) -> int:
        return sum(bool(each.first or each.later) + each.wrong_inside for each in self.children)


def model_trees(models: Iterable[Model], findings: Sequence[Finding]) -> list[Node]:
    roots = []
    for model in models:
        (name, kind), *others = model.modules
        nodes = {"": Node(name, name, kind)}
        for path, kind in others:
            parent, _, name = path.rpartition(".")
            nodes[path] = Node(name, path, kind)
            nodes.get(parent, nodes[""]).children.append(nodes[path])
        for node in nodes.values():
            for finding in findings:
                if finding.origin and finding.origin.place.site.module == node.path:
                    node.first.append(finding)
                elif finding.origin and node.path in finding.origin.modules:
                    node.later.append(finding)
        roots.append(nodes[""])
    return roots
