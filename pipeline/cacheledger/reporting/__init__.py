"""Read-only analysis of a lake: advice, audits, the HTML report and SQL queries."""
