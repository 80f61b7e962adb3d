import json
import shutil
from pathlib import Path

from tests.scale.runs import FAULT, SMALL, cases_of
from tests.support import needs_sim

pytestmark = needs_sim


def shards(cli, options, count):
    for number in range(1, count + 1):
        where = f"--corpus jobs/{number}/corpus --json jobs/{number}/report.json"
        cli(f"fuzz {options} {SMALL} --workers 1 --shard {number}/{count} {where}")
    return [json.loads(path.read_text()) for path in sorted(Path("jobs").glob("*/report.json"))]


def test_shards_split_a_run_with_no_overlap(cli):
    options = "--target sim --op add,exp,sum,gather --max-cases 600"
    parts = shards(cli, options, 3)
    whole = cli(f"fuzz {options} {SMALL} --shard 1/1 --json").json
    cases = [cases_of(part) for part in parts]
    assert [sum(each.values()) > 120 for each in cases] == [True] * 3
    assert len(set().union(*cases)) == sum(map(len, cases))

    merged = cli("merge jobs jobs/1/report.json --json")
    assert (merged.status, merged.json["cases"]) == (0, whole["cases"]) and whole["cases"] == 600
    assert cases_of(merged.json) == cases[0] + cases[1] + cases[2]

    rerun = "fuzz --baseline jobs/1/report.json --max-cases 60 --workers 1 --json --shard"
    assert sum(cli(rerun, shard).json["cases"] for shard in ("1/2", "2/2")) == 60

    Path("jobs/all.json").write_text(merged.out)
    Path("jobs/retried.json").write_text(json.dumps(parts[0]))
    twice = cli("merge jobs --json")
    assert (twice.status, twice.json["cases"]) == (2, 600) and "both of shard 1/3" in twice.err

    partial = cli("merge jobs/1 jobs/3")
    assert partial.status == 2 and "no report of shard 2/3" in partial.err


def test_merging_keeps_one_finding_for_each_cause(cli):
    faults = "--target sim --fault host_scalar_offset_ignored,div_by_int_truncates"
    parts = shards(cli, f"{faults} --op add,mul,div --max-cases 1100", 3)
    ids = {each["id"] for part in parts for each in part["findings"]}
    assert len(ids) > 2
    cli("accept --corpus jobs/3/corpus --reason known", parts[2]["findings"][0]["id"])

    merged = cli("merge jobs --html all.html --junit all.xml --json")
    assert (merged.status, len(merged.findings), merged.json["added"]) == (1, 2, 2)
    hits = [each["hits"] for part in parts for each in part["findings"]]
    assert sum(each["hits"] for each in merged.findings) == sum(hits)
    assert "div" in Path("all.html").read_text() and "<failure" in Path("all.xml").read_text()
    assert all(cli("show", each).status == 0 for each in ids)
    assert sorted(each["accepted"] for each in cli(f"replay {faults} --json").findings) == [0, 1]

    before = {path: path.read_bytes() for path in Path("corpus").iterdir()}
    assert cli("merge jobs --json").json["added"] == 0
    assert before == {path: path.read_bytes() for path in Path("corpus").iterdir()}


def test_every_shard_of_a_smoke_test_knows_the_accepted_bugs(cli):
    options = f"{FAULT} --op nll_loss --max-cases 500 {SMALL}"
    cli(f"fuzz {options}")
    cli("accept --all --reason known")
    for shard in ("1/2", "2/2"):
        ran = cli(f"smoke {options} --shard {shard} --json")
        assert (ran.status, [each["accepted"] for each in ran.findings]) == (0, [True])


def test_a_damaged_source_is_named_and_the_rest_is_merged(cli):
    shutil.copytree(Path(__file__).parent.parent / "samples/format-1", "old")
    Path("old/cut.json").write_text('{"format_version": 1, ')
    ran = cli("merge old")
    assert ran.status == 2 and "cut.json: not valid JSON" in ran.err
    assert cli("list --json").json == [
        {**row, "path": f"corpus/{row['op']}-{row['id']}.json"}
        for row in sorted(cli("list --corpus old --json").json, key=lambda r: (r["op"], r["id"]))
    ]
