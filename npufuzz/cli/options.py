"""The flags that several commands share, in groups that a command takes as one parameter."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from npufuzz.cli.parsing import (
    Names,
    seconds,
    selection,
    shard_of,
    size_in_bytes,
    start_seconds,
    target_requests,
)
from npufuzz.common.model.tolerances import Tolerance

if TYPE_CHECKING:
    from npufuzz.common.protocol.api import WorkerSettings
    from npufuzz.parent.engine.options import Search, Selection

DEFAULT_CORPUS = Path("corpus")
TARGET, WHAT, LIMITS, SCALE, RESULTS = SECTIONS = (
    "Target",
    "What to test",
    "Limits",
    "Scale",
    "Results",
)


def flag(name: str, metavar: str | None, section: str, text: str, **more: Any) -> Any:
    return Option(name, metavar=metavar, rich_help_panel=section, help=text, **more)


Targets = Annotated[
    Names,
    flag(
        "--target",
        "NAME",
        TARGET,
        "npu[:N], sim, any torch device, onnxruntime[-legacy][:PROVIDER], openvino[:DEVICE], "
        "compile:BACKEND, paddle, mindspore, triton, flaggems or backendbench:DIR. "
        "Default: this machine's accelerator, else sim.",
    ),
]
TargetOptions = Annotated[
    Names, flag("--target-option", "KEY=VALUE", TARGET, "Such as jit_compile=true.")
]
Faults = Annotated[
    Names, flag("--fault", "NAME", TARGET, "Plant a fault in sim, or all. `doctor` lists them.")
]
Imports = Annotated[
    Names, flag("--import", "MODULE", TARGET, "A module or .py file that workers import first.")
]
Ops = Annotated[Names, flag("--op", "GLOB", WHAT, "Only these ops, such as add,*norm.")]
ExcludedOps = Annotated[Names, flag("--exclude-op", "GLOB", WHAT, "Not these ops.")]
DTypes = Annotated[Names, flag("--dtype", "NAME", WHAT, "Only these dtypes.")]
Formats = Annotated[
    Names, flag("--format", "NAME", WHAT, "Only these storage formats (names or numbers).")
]
Seed = Annotated[int | None, flag("--seed", "N", WHAT, "Decides which cases are drawn.")]
MaxCases = Annotated[
    int | None, flag("--max-cases", "N", LIMITS, "Stop after N cases on each target.", min=1)
]
MaxTime = Annotated[
    str | None, flag("--max-time", "TIME", LIMITS, "90, 90s, 10m or 2h, shrinking included.")
]
StartTimeout = Annotated[
    str | None, flag("--start-timeout", "TIME", LIMITS, "For a worker to start. Default: 10m.")
]
Devices = Annotated[
    str | None, flag("--devices", "CARDS", SCALE, "Use these cards: 0-7, 0,2,5 or all.")
]
Cluster = Annotated[
    str | None, flag("--cluster", "ADDRESS", SCALE, "Use a Dask scheduler's workers.")
]
CorpusFolder = Annotated[Path, flag("--corpus", "DIR", RESULTS, "The folder of cases.")]
Json = Annotated[
    Path | None, flag("--json", "[FILE]", RESULTS, "Write JSON to the file, or to standard output.")
]


@dataclass(frozen=True)
class SettingsFlags:
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Settings. Default: the nearest npufuzz.toml.")
    ] = None
    no_config: Annotated[bool, Option("--no-config", help="Read no settings.")] = False


@dataclass(frozen=True)
class TargetFlags:
    target: Targets = None
    target_option: TargetOptions = None
    fault: Faults = None
    imports: Imports = None
    invalid_inputs: Annotated[
        bool,
        flag(
            "--invalid-inputs/--no-invalid-inputs",
            None,
            WHAT,
            "Also send bad indices, dims and sizes. They can fault a whole card.",
            show_default=False,
        ),
    ] = False
    case_timeout: Annotated[
        str | None,
        flag("--case-timeout", "TIME", LIMITS, "A longer case is a hang. On a card: 10s."),
    ] = None
    start_timeout: StartTimeout = None
    device_memory: Annotated[
        str | None, flag("--device-memory", "SIZE", LIMITS, "For each worker. Default: 8G.")
    ] = None
    huge_memory: Annotated[
        str | None,
        flag("--huge-memory", "SIZE", LIMITS, "For a case with huge tensors. Default: 6.25G."),
    ] = None

    def settings(
        self, tolerances: tuple[Tolerance, ...], *, batched: bool = True
    ) -> "list[WorkerSettings]":
        from npufuzz.common.protocol.api import DEFAULT_HUGE_MEMORY, WorkerSettings

        timeout = seconds("--case-timeout", self.case_timeout)
        memory = size_in_bytes("--device-memory", self.device_memory)
        huge = size_in_bytes("--huge-memory", self.huge_memory) or DEFAULT_HUGE_MEMORY
        huge = min(huge, memory or huge)
        start = start_seconds(self.start_timeout)
        return [
            WorkerSettings(
                each,
                timeout,
                self.invalid_inputs,
                tolerances,
                batched,
                memory,
                huge,
                start_timeout=start,
            )
            for each in target_requests(self.target, self.target_option, self.fault, self.imports)
        ]


@dataclass(frozen=True)
class SelectionFlags:
    op: Ops = None
    exclude_op: ExcludedOps = None
    dtype: DTypes = None
    storage_format: Formats = None

    def selection(self) -> "Selection":
        return selection(self.op, self.exclude_op, self.dtype, self.storage_format)


@dataclass(frozen=True)
class SearchFlags:
    chains: Annotated[
        float | None,
        flag(
            "--chains",
            "SHARE",
            WHAT,
            "The share of the run for chains of ops. Default: 0.1, and more for graphs.",
            min=0,
            max=1,
        ),
    ] = None
    huge: Annotated[
        bool,
        flag(
            "--huge/--no-huge",
            None,
            WHAT,
            "Also tensors past 2^31 elements or bytes, where 32-bit indices wrap.",
            show_default=False,
        ),
    ] = False
    max_time: MaxTime = None
    max_elements: Annotated[
        int | None,
        flag(
            "--max-elements",
            "N",
            LIMITS,
            "In one input. Default: 33554432. Past 2^26, use --huge.",
            min=1,
        ),
    ] = None
    workers: Annotated[
        int | None,
        flag("--workers", "N", SCALE, "Default: 1 on each card, up to 4 on the host.", min=1),
    ] = None
    devices: Devices = None
    cluster: Cluster = None
    shard: Annotated[
        str | None, flag("--shard", "I/N", SCALE, "Do the Ith of N parts, counted from 1.")
    ] = None
    batch: Annotated[
        bool,
        flag(
            "--batch/--no-batch",
            None,
            SCALE,
            "--no-batch waits for each case, and gives each tensor a copy of its own.",
            show_default=False,
        ),
    ] = True

    def search(self, seed: int, max_cases: int | None) -> "Search":
        from npufuzz.parent.engine.options import Search

        return Search(
            seed=seed,
            max_cases=max_cases,
            max_elements=self.max_elements,
            chain_share=self.chains,
            huge=self.huge,
            shard=shard_of(self.shard),
        )


@dataclass(frozen=True)
class ResultFlags:
    corpus: CorpusFolder = DEFAULT_CORPUS
    fail_on: Annotated[
        Names, flag("--fail-on", "KIND|major|minor", RESULTS, "Exit 1 only for these findings.")
    ] = None
    json: Json = None
    junit: Annotated[
        Path | None, flag("--junit", "FILE", RESULTS, "Write JUnit XML, for GitLab or Jenkins.")
    ] = None
    markdown: Annotated[
        Path | None, flag("--markdown", "FILE", RESULTS, "Write a summary for a CI job's page.")
    ] = None
    html: Annotated[
        Path | None,
        flag("--html", "FILE", RESULTS, "Write one offline page, with scripts and pictures."),
    ] = None
