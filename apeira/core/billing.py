"""What a provider charges a request for besides its tokens, as fields of an entry's meta."""

from typing import Any

BILLING_KEYS = ("cacheWrites", "cacheWrites1h", "speed", "serviceTier", "webSearches")

_DEFAULTS = ("standard", "default", "auto")


def billing_meta(
    cache_writes: object = 0,
    cache_writes_1h: object = 0,
    speed: object = None,
    service_tier: object = None,
    web_searches: object = 0,
) -> dict[str, Any]:
    """Return the meta fields, besides tokens, that change a request's price. Defaults are omitted.

    `cache_writes` counts all tokens written to the cache, including the `cache_writes_1h`.
    """
    values = cache_writes, cache_writes_1h, speed, service_tier, web_searches
    fields = zip(BILLING_KEYS, values, strict=True)
    return {key: value for key, value in fields if value and value not in _DEFAULTS}
