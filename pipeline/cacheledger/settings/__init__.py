"""The `cacheledger.toml` file. Airflow imports this package at every DAG parse, so it imports no Polars."""
