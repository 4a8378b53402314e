"""Table contracts, memory-bounded aggregation and Parquet encoding."""
