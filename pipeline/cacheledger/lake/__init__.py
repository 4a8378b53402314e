"""The lake: its storage keys, JSON records, catalog and transactions."""
