"""The command line. Each command imports the pipeline when it runs, so that `--help` imports no Polars."""

from cacheledger.cli.application import app, main

__all__ = ["app", "main"]
