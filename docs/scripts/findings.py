"""Write docs/reference/findings.md from the corpus: python docs/scripts/findings.py"""

from pathlib import Path

from npufuzz.parent.corpus.acceptances import read_acceptances
from npufuzz.parent.corpus.store import Corpus

ROOT = Path(__file__).resolve().parents[2]
CORPUS, PAGE = ROOT / "corpus", ROOT / "docs/reference/findings.md"
HEAD = """\
# Real findings in other back ends

`corpus/` holds {count} mismatches from {targets} targets: [runtimes](../guides/other-back-ends.md),
and [Triton kernels](../guides/triton-and-libraries.md). Of these, {major} are major. npufuzz shrank
each one on an x86-64 CPU, and its script confirmed it. A cause counts once in each target.
The triage and the causes are model-labelled.
We have not checked which are already known upstream.

```sh
npufuzz show ID --script > repro.py
npufuzz replay --target openvino    # says which are fixed in the installed release
```

The targets `flaggems` and `triton` (Liger's kernels) ran in Triton's interpreter, and no finding
has been confirmed on a card. Each has a case in `corpus/passing/` that is nearly the same and
passes. Liger's need `--import` with their file in `corpus/kernels/`.
[The figures](figures.md#real-kernels) say how they were found, and what was left out.

A converter's bug may lie in torch's exporter or in the runtime. Whether a crash shows may depend
on the heap. `python docs/scripts/findings.py` writes this page."""


def page():
    stored, accepted = Corpus(CORPUS).load(), read_acceptances(CORPUS)
    targets = list(dict.fromkeys(entry.target for entry in accepted))
    major = sum(entry.severity == "major" for entry in accepted)
    lines = [HEAD.format(count=len(accepted), targets=len(targets), major=major)]
    for target in targets:
        entries = sorted((e for e in accepted if e.target == target), key=lambda e: e.op)
        records = [stored.find(entry.id).seen[target] for entry in entries]
        versions = sorted({pair for record in records for pair in record.versions.items()})
        named = ", ".join(f"{name} {version}" for name, version in versions)
        lines += ["", f"## {target}", "", f"{len(entries)} findings, with {named}.", ""]
        lines += ["| ID | Op | Kind | Cause |", "|---|---|---|---|"]
        lines += [
            f"| {e.id[:6]} | `{e.op}` | {e.kind.replace('_', ' ')} | {e.reason} |" for e in entries
        ]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
