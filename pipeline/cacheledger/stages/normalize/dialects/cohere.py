"""The dialect of Cohere's chat, embed and rerank APIs."""

from cacheledger.stages.normalize.dialects.base import Dialect, read_count

_image_tokens = read_count("billed_units.image_tokens")

COHERE = Dialect(
    name="cohere",
    marker_keys=("billed_units",),
    default_provider="cohere",
    expressions={
        # Only `billed_units` are billed. `cached_tokens` can exceed them, so it is never subtracted.
        "uncached_input_tokens": read_count("billed_units.input_tokens") + _image_tokens,
        "prompt_image_tokens": _image_tokens,
        "output_tokens": read_count("billed_units.output_tokens"),
        "search_units": read_count("billed_units.search_units"),
        "images": read_count("billed_units.images"),
    },
    ignored_paths=("tokens", "cached_tokens"),
)
