"""The transformations from logs to marts."""

import logging

# A run's result contains every warning, so they go to standard error only if the caller has configured logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())
