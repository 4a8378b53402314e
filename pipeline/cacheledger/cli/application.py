"""The Typer application, and the entry point that maps errors to exit codes."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from cacheledger.cli import analysis, billing, costs, diagnostics, erasure, pipeline, rates, reports
from cacheledger.common.concurrency import PROCESS_ENVIRONMENT
from cacheledger.common.errors import CacheledgerError, InputError

# The imported libraries create about a million objects, and each full garbage collection traverses them all.
_GC_THRESHOLD = 100_000

app = typer.Typer(
    help="An exact, cache-aware ledger of LLM spend per tenant. Start with `cacheledger demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can show local variables, which can contain prompt text
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(pipeline.app)
app.add_typer(erasure.app)
app.add_typer(diagnostics.app)
app.add_typer(costs.app)
app.add_typer(analysis.app)
app.add_typer(reports.app)
app.add_typer(billing.app)
app.add_typer(rates.app, name="rates")


@app.callback(invoke_without_command=True)
def show_version(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Print the version and exit, if `version` is set."""
    if version:
        from importlib import metadata  # slow to import

        print(f"cacheledger {metadata.version('cacheledger')}")
        raise typer.Exit


def main() -> None:
    """Run the command in `sys.argv`. Exit with 2 for invalid input, and with 1 for another expected error."""
    _configure_process()
    try:
        app()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except (CacheledgerError, OSError) as error:
        print(f"error: {error}\nWhat was published before is intact; run again once this is fixed.", file=sys.stderr)
        sys.exit(1)


def _configure_process() -> None:
    """Set the environment variables, garbage collection and output encoding of this process."""
    for name, value in PROCESS_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # the collections at interpreter shutdown then skip those objects
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may lack a character of a tenant's name
