"""Updates to external systems: the PostgreSQL warehouse and notification channels."""
