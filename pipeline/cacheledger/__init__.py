"""An exact, cache-aware ledger of LLM spend per tenant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cacheledger.common.errors import CacheledgerError, InputError, TerminalError, TransientError
from cacheledger.common.failures import Failure

if TYPE_CHECKING:
    from cacheledger.orchestration.api import forget, run
    from cacheledger.orchestration.results import RunResult

__all__ = ["CacheledgerError", "Failure", "InputError", "RunResult", "TerminalError", "TransientError", "forget", "run"]


def __getattr__(name: str) -> Any:
    """Import the attribute `name` on first use, so that `--help`, DAG parsing and `capture` import no Polars."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("cacheledger.orchestration.api"), name)
