from npufuzz.parent.summary.clock import Clock
from npufuzz_strategies.model.lifecycles.tables import TABLES
from npufuzz_strategies.registry import catalogue
from tests.scale.runs import cases_of
from tests.support import needs_sim


@needs_sim
def test_one_seed_gives_the_same_cases_with_any_number_of_workers(cli, monkeypatch):
    monkeypatch.setattr("npufuzz.parent.engine.fuzz.loop._BATCHES_PER_ROUND", 8)

    def run(workers):
        faults = "linear_expanded_aborts,nll_mean_counts_ignored"
        options = f"--fault {faults} --op linear,nll_loss --dtype float32 --corpus c{workers}"
        limits = f"--seed 10 --max-cases 350 --max-elements 64 --workers {workers}"
        report = cli(f"fuzz {options} {limits} --json").json
        cases = cases_of(report)
        return cases, report["ops"], [(each["id"], each["hits"]) for each in report["findings"]]

    assert (alone := run(1)) == run(3)
    assert len(alone[2]) == 2


def test_a_small_limit_reaches_every_op(cli):
    report = cli("fuzz --target cpu --max-cases 500 --max-elements 64 --json").json
    assert (report["cases"], set(report["ops"])) == (500, {*catalogue(), *TABLES})


def test_the_default_seed_is_random_and_printed(cli):
    first, second = (cli("fuzz --target cpu --op abs --max-cases 1 --json") for _ in range(2))
    assert first.json["seed"] != second.json["seed"]
    assert f"seed {first.json['seed']}" in first.err


@needs_sim
def test_several_targets_run_in_turn(cli):
    options = "--fault clamp_drops_nan --op clamp --max-cases 400 --max-elements 64 --seed 1"
    report = cli(f"fuzz --target cpu --target sim {options} --json").json
    assert (report["targets"], report["cases"]) == (["cpu", "sim"], 800)
    assert [finding["target"] for finding in report["findings"]] == ["sim"]


def test_targets_share_the_time_that_is_left(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    clock = Clock(60)
    clock.begin_turn(2)
    now[0] = 30
    assert clock.should_stop()
    clock.begin_turn(1)
    now[0] = 45
    assert (clock.used, clock.should_stop()) == (0.5, False)
