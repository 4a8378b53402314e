"""Benchmarks against what a team would use instead: ccusage, a DuckDB script and a genai-prices loop."""

import json
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import logs
from measurement import Measurement, measure_command, measure_python, print_result, summarize_runs
from sessions import generate_agent_sessions, generate_labelled_calls
from workload import FILES_PER_WORKLOAD, Workload, check_total_cost, encode_with_duplicates

_BASELINES_SCRIPT = Path(__file__).with_name("baselines.py")
_TOOLS_DIRECTORY = Path(__file__).parents[1] / ".tools"
_RUN_COUNT = 3
_DISCOUNT_PERCENT = 10


def benchmark_transcripts(directory: Path, scale: int) -> None:
    """Compare cold and incremental runs with ccusage on 0.3 times `scale` Claude Code calls, in `directory`."""
    ccusage_path = _find_ccusage()
    workload = Workload(directory / "claude", "projects")
    sessions = generate_agent_sessions(scale * 3 // 10)
    later_sessions = [next(sessions) for _ in range(_RUN_COUNT)]
    input_tokens = sum(_add_transcript(workload, session) for session in sessions)

    cold_runs, incremental_runs, ccusage_runs = [], [], []
    for session in later_sessions:
        cold_runs.append(workload.measure_cold_run())
        input_tokens += _add_transcript(workload, session)
        incremental_runs.append(workload.measure_run())
        ccusage_runs.append(_measure_ccusage(ccusage_path, workload.log_directory.parent, input_tokens))

    ccusage_run = summarize_runs(ccusage_runs)
    print_result("ccusage", ccusage_run, f"{workload.log_bytes / 1e9:.1f} GB of transcripts")
    for name, runs in (
        (f"Cold run, {workload.call_count:,} transcript calls", cold_runs),
        ("After one more session", incremental_runs),
    ):
        run = summarize_runs(runs)
        print_result(name, run, f"{run.seconds / ccusage_run.seconds:.2f}x ccusage's time")


def benchmark_labelled(directory: Path, scale: int) -> None:
    """Compare a cold run with the DuckDB script on three times `scale` labelled calls, in `directory`."""
    workload = _write_day(directory, generate_labelled_calls(3 * scale), 3 * scale)
    _compare_with_duckdb(workload, "labelled calls")


def benchmark_plain(directory: Path, scale: int) -> None:
    """Compare a cold run, a rerun and a repricing of five times `scale` calls with the baselines, in `directory`."""
    workload = _write_day(directory, logs.generate_calls(5 * scale), 5 * scale)
    cold_run, duckdb_run = _compare_with_duckdb(workload, "plain calls")

    rerun, polars_import = workload.measure_run(), measure_python("-c", "import polars")
    print_result("Rerun, nothing changed", rerun, f"{rerun.seconds / polars_import.seconds:.1f}x import polars")

    discount_table = f"provider,model,effective_from,discount_percent\n*,*,2026-01-01,{_DISCOUNT_PERCENT}\n"
    logs.write_file(directory / "rates/prices.csv", [discount_table.encode()])
    repricing = workload.measure_run("--rates", directory / "rates", price_factor=1 - Decimal(_DISCOUNT_PERCENT) / 100)
    print_result("Repricing", repricing, f"{repricing.seconds / duckdb_run.seconds:.2f}x the DuckDB script's time")

    sample = Workload(directory / "sample").add_calls(logs.generate_calls(scale // 20, seed=2), scale)
    loop_run = measure_python(_BASELINES_SCRIPT, "genai-prices", sample.log_directory, directory / "totals.json")
    speedup = (workload.call_count / cold_run.seconds) / (sample.call_count / loop_run.seconds)
    print_result(
        f"genai-prices loop, {sample.call_count:,} calls", loop_run, f"the cold run has {speedup:.0f}x its speed"
    )


def _write_day(directory: Path, calls: Iterable[logs.Call], call_count: int) -> Workload:
    """Return a workload in `directory` with the `call_count` `calls`, some of which are logged twice."""
    return Workload(directory / "day").add_calls(calls, call_count // FILES_PER_WORKLOAD, encode_with_duplicates)


def _compare_with_duckdb(workload: Workload, description: str) -> tuple[Measurement, Measurement]:
    """Measure cold runs and the DuckDB script in turn on `workload`, print them with `description`, and return both."""
    output_path = workload.log_directory.with_name("duckdb.parquet")
    cold_runs, duckdb_runs = [], []
    for _ in range(_RUN_COUNT):
        cold_runs.append(workload.measure_cold_run())
        duckdb_runs.append(measure_python(_BASELINES_SCRIPT, "duckdb", workload.log_directory, output_path))
    check_total_cost(output_path, workload.expected_cost_usd)

    cold_run, duckdb_run = summarize_runs(cold_runs), summarize_runs(duckdb_runs)
    print_result("DuckDB script", duckdb_run, f"{workload.log_bytes / 1e9:.1f} GB of logs")
    comparison = f"{duckdb_run.seconds / cold_run.seconds:.2f}x the DuckDB script's speed"
    print_result(f"Cold run, {workload.call_count:,} {description}", cold_run, comparison)
    return cold_run, duckdb_run


def _add_transcript(workload: Workload, session: list[logs.Call]) -> int:
    """Write `session` to its own transcript in `workload`, and return the number of its input tokens."""
    name = f"{session[0].tenant}/{session[0].prefix_key}.jsonl"
    workload.add_file(name, session, logs.WRITERS["claude_code"].encode_calls)
    return sum(call.token_counts.prompt for call in session)


def _find_ccusage() -> Path:
    """Return the path of ccusage's native executable, whose time excludes the start-up of its Node.js launcher."""
    for path in _TOOLS_DIRECTORY.glob("node_modules/@ccusage/*/bin/ccusage"):
        return path
    raise SystemExit(f"ccusage is not installed in {_TOOLS_DIRECTORY}. Run `make benchmark`, which installs it.")


def _measure_ccusage(ccusage_path: Path, claude_directory: Path, expected_input_tokens: int) -> Measurement:
    """Measure the daily report of `ccusage_path`, offline and on only the transcripts in `claude_directory`.

    Exit unless it has `expected_input_tokens`. Its cost is not checked, because its prices are its own.
    """
    home_directory, report_path = claude_directory / "home", claude_directory / "ccusage.json"
    home_directory.mkdir(exist_ok=True)
    environment = {"HOME": str(home_directory), "CLAUDE_CONFIG_DIR": str(claude_directory)}
    command = ccusage_path, "claude", "daily", "--offline", "--json"
    measurement = measure_command(*command, environment=environment, output_path=report_path)
    totals = json.loads(report_path.read_bytes())["totals"]
    input_tokens = totals["totalTokens"] - totals["outputTokens"]
    if input_tokens != expected_input_tokens:
        raise SystemExit(f"ccusage counted {input_tokens} input tokens; expected {expected_input_tokens}")
    return measurement
