"""Helpers that log calls with given cache usage and read their misses."""

from support.builders import make_message, make_record


def make_call(time, read=0, written=0, day=8, uncached=0, model="claude-sonnet-4-6", ttl=None, **labels):
    """Return the record of an Anthropic call at `time` UTC on `day` of December 2026, by default with prefix key "p".

    If `ttl` is given, the response reports its `written` tokens under that TTL.
    """
    usage = {"cache_creation": {f"ephemeral_{ttl}_input_tokens": written}} if ttl else {}
    body = make_message(uncached, read, written, model=model, **usage)
    return make_record(body, timestamp=f"2026-12-{day:02}T{time}Z", **{"prefix_key": "p"} | labels)


def compute_misses(project, *records, columns=("cause", "missed_tokens")):
    """Log `records` in `project`, and return the `columns` of its `cache_misses` rows, sorted."""
    project.write_log(*records)
    return sorted(project.preview_marts()["cache_misses"].select(columns).rows())
