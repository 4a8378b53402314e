"""Exports of the ledger as FOCUS, CSV and Parquet files."""
