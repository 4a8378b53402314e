"""The scripts that a team would write instead of using cacheledger, as baselines for its speed.

Usage: `python baselines.py genai-prices|duckdb LOG_DIRECTORY OUTPUT_PATH`.
"""

import json
import sys
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from pathlib import Path


def price_with_genai_prices(log_directory: Path, output_path: Path) -> None:
    """Price each call in `log_directory` in a Python loop, and write each tenant's total to `output_path` as JSON."""
    from genai_prices import extract_usage

    costs_by_request: dict[str, tuple[str, Decimal]] = {}
    for path in log_directory.iterdir():
        for line in path.read_bytes().splitlines():
            record = json.loads(line)
            api_flavor = "chat" if record["provider"] == "openai" else "default"
            usage = extract_usage(record["response"], provider_id=record["provider"], api_flavor=api_flavor)
            price = usage.calc_price(genai_request_timestamp=datetime.fromisoformat(record["timestamp"]))
            costs_by_request[record["request_id"]] = record["tenant"], price.total_price
    costs_by_tenant: dict[str, Decimal] = defaultdict(Decimal)
    for tenant, cost in costs_by_request.values():
        costs_by_tenant[tenant] += cost
    output_path.write_text(json.dumps(costs_by_tenant, default=str))


def price_with_duckdb(log_directory: Path, output_path: Path) -> None:
    """Deduplicate and price the calls in `log_directory` with one query, and write them to `output_path` as Parquet.

    The query supports three response formats and five models, and validates nothing.
    """
    import duckdb

    usage_fields = _declare_integer_fields(
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
        "prompt_tokens",
        "completion_tokens",
    )
    gemini_fields = _declare_integer_fields(
        "promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "thoughtsTokenCount"
    )
    response_type = (
        f"STRUCT(model TEXT, modelVersion TEXT, usageMetadata STRUCT({gemini_fields}), "
        f"usage STRUCT({usage_fields}, prompt_tokens_details STRUCT(cached_tokens BIGINT)))"
    )
    column_types = dict.fromkeys(("request_id", "provider", "tenant", "route", "prefix_key"), "TEXT")
    column_types |= {"timestamp": "TIMESTAMP", "response": response_type}
    duckdb.connect(config={"preserve_insertion_order": False}).execute(
        f"""
        COPY (
            WITH prices(model, input, read, write, output) AS (VALUES
                ('claude-sonnet-5-5', 2, 0.1, 2.5, 10), ('claude-haiku-4-5', 1, 0.1, 1.25, 5),
                ('gpt-4o', 2.5, 1.25, 0, 10), ('gpt-5-mini', 0.25, 0.025, 0, 2),
                ('gemini-3.8-flash', 0.75, 0.075, 0, 3.75)
            ), bodies AS (
                SELECT * EXCLUDE response, response.model, response.modelVersion,
                    unnest(response.usage), unnest(response.usageMetadata)
                FROM read_ndjson($logs, columns = $columns)
            ), calls AS (
                SELECT DISTINCT ON (request_id) request_id, timestamp, provider, tenant, route, prefix_key,
                    coalesce(model, modelVersion) AS model,
                    coalesce(cache_read_input_tokens, prompt_tokens_details.cached_tokens,
                        cachedContentTokenCount) AS reads,
                    coalesce(cache_creation_input_tokens, 0) AS writes,
                    coalesce(input_tokens, prompt_tokens - reads, promptTokenCount - reads) AS inputs,
                    coalesce(output_tokens, completion_tokens, candidatesTokenCount + thoughtsTokenCount) AS outputs
                FROM bodies
            )
            SELECT calls.*, 0.000001 * (inputs * input + reads * read + writes * write + outputs * output) AS cost_usd
            FROM calls JOIN prices USING (model)
        ) TO '{output_path}' (FORMAT parquet)
        """,
        {"logs": f"{log_directory}/*", "columns": column_types},
    )


def _declare_integer_fields(*names: str) -> str:
    return ", ".join(f"{name} BIGINT" for name in names)


if __name__ == "__main__":
    baseline_name, *paths = sys.argv[1:]
    run_baseline = {"genai-prices": price_with_genai_prices, "duckdb": price_with_duckdb}[baseline_name]
    run_baseline(*map(Path, paths))
