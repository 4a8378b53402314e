"""Stage order, retries and recovery, shared by the command line, the Python API and the DAGs."""
