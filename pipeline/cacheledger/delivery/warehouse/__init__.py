"""The PostgreSQL copy of the ledger for BI tools, and the data dictionary."""
