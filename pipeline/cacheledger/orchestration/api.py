"""The Python API, which the `cacheledger` package exports."""

from datetime import date

from cacheledger.common.paths import StrPath
from cacheledger.orchestration.job import Job
from cacheledger.orchestration.results import RunResult
from cacheledger.settings.loading import load_settings
from cacheledger.stages.validate.gx_process import start_gx_process


def run(
    *paths: StrPath,
    lake: StrPath | None = None,
    rates: StrPath | None = None,
    config: StrPath | None = None,
    first: date | None = None,
    last: date | None = None,
    force: bool = False,
) -> RunResult:
    """Read new logs and build every missing or stale day, as `cacheledger run` does.

    Args:
        paths: Log files, directories or globs. By default, the configured sources.
        lake: Overrides the `lake` setting.
        rates: Overrides the `rates` setting.
        config: The settings file. By default, `CACHELEDGER_CONFIG` or `./cacheledger.toml`.
        first: The first day to build. By default, the earliest.
        last: The last day to build, inclusive. By default, the latest.
        force: Whether to also rebuild the days that are up to date.

    Returns:
        What was published, and each failure that did not stop the run.

    Raises:
        InputError: The arguments, settings or rates are invalid. Nothing was written.
    """
    settings = load_settings(config, lake, rates)
    with start_gx_process(settings.workers):
        return Job(settings).run_pipeline(paths, first, last, force=force)


def forget(
    *paths: StrPath, lake: StrPath | None = None, rates: StrPath | None = None, config: StrPath | None = None
) -> RunResult:
    """Withdraw the rows that were read from `paths` and rebuild their days, as `cacheledger forget` does.

    `lake`, `rates` and `config` are as for `run`.

    Raises:
        InputError: The lake has no rows from one of `paths`, or the settings or rates are invalid.
    """
    return Job(load_settings(config, lake, rates)).forget_files(paths)
