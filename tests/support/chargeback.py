"""Table headers and a record builder for the tests of rates, chargeback and statements."""

from support.builders import make_message, make_record

MILLION = 1_000_000
RATES_HEADER = "provider,model,effective_from,effective_to,tenant,input,output"
OWNERS_HEADER = "label,value,effective_from,tenant,cost_center"
MARKUPS_HEADER = "tenant,effective_from,markup_percent,discount_percent,currency"


def make_call(month_and_day, tenant="acme", token_count=MILLION, **labels):
    """Return a log record for `month_and_day` (MM-DD) of 2026, with a list cost of $3 per million tokens."""
    return make_record(make_message(token_count), timestamp=f"2026-{month_and_day}", tenant=tenant, **labels)
