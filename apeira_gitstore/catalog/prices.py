"""Estimating what a request cost, from the price list that comes with `genai-prices`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from operator import mul
from typing import Any, cast

from genai_prices import Usage as PricedUsage
from genai_prices import calc_price
from genai_prices.types import ModelPrice, PriceCalculation, TieredPrices

from apeira import Usage

_LAST_MS = 2**32 * 1000

_VARIANTS = {"speed": "speed", "serviceTier": "service_tier"}

# By a model's prices and the tier: the dollars for a request, and for each of the six counts.
_rates: dict[object, list[float]] = {}
_thresholds: dict[int, list[int]] = {}
_variant_prices: dict[object, ModelPrice] = {}


def cost_of(model: str, usage: Usage, meta: Mapping[str, Any], timestamp: int) -> float | None:
    """Return US dollars at that day's list price, or `None` if it cannot be told."""
    writes = _count(meta.get("cacheWrites"))
    hour_writes = _count(meta.get("cacheWrites1h"))
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, writes
    if min(*counts, hour_writes) < 0 or usage.cached_tokens + writes > usage.input_tokens:
        return None
    listed = _listing(model)
    if not listed:
        return None
    seconds = timestamp / 1000 if 0 < timestamp < _LAST_MS else datetime.now(UTC).timestamp()
    moment = datetime.fromtimestamp(seconds, UTC)
    prices = listed.model.get_prices(moment)
    variant = {name: str(meta[key]) for key, name in _VARIANTS.items() if key in meta}
    if variant:
        # Rates are cached by the `id` of the prices, and the library makes a variant's anew.
        key = id(prices), moment.date(), *variant.items()
        prices = _variant_prices.setdefault(
            key, listed.model.get_prices(moment, cast(Any, variant))
        )
    searches = _count(meta.get("webSearches"))
    paid_for = 1, *counts, min(hour_writes, writes), searches  # In the order of the rates.
    try:
        return sum(map(mul, _rates_at(prices, usage.input_tokens), paid_for))
    except ValueError:  # The model is priced by something other than tokens.
        return None


def _count(value: object) -> int:
    return value if type(value) is int else 0


def _rates_at(prices: ModelPrice, input_tokens: int) -> list[float]:
    """Return the rates for a request of this size. They are cached, as the library is slow."""
    if id(prices) not in _thresholds:
        tiered = (each for each in vars(prices).values() if isinstance(each, TieredPrices))
        _thresholds[id(prices)] = [0, *{tier.start for each in tiered for tier in each.tiers}]
    tier = [(input_tokens > each, input_tokens == each) for each in _thresholds[id(prices)]]
    key = (id(prices), *tier)
    if key not in _rates:
        _rates[key] = _measure_rates(prices, input_tokens)
    return _rates[key]


def _measure_rates(prices: ModelPrice, input_tokens: int) -> list[float]:
    """Find each rate by having the library price a request with one more token of that kind."""

    def price(**more: int) -> Decimal:
        tokens = PricedUsage(**{"input_tokens": input_tokens, "output_tokens": 0, **more})
        return prices.calc_price(tokens)["total_price"]

    one = min(1, input_tokens)  # Cached tokens are among the input, so there may be none.
    per_request = price(input_tokens=0)
    base = price()
    with_write = price(cache_write_tokens=one)
    rates = [
        per_request,
        (base - per_request) / max(1, input_tokens),
        price(output_tokens=1) - base,
        price(cache_read_tokens=one) - base,
        with_write - base,
        price(cache_write_tokens=one, cache_write_1h_tokens=one) - with_write,
        price(web_searches=1) - base,
    ]
    return list(map(float, rates))


@cache
def _listing(model: str) -> PriceCalculation | None:
    try:
        return calc_price(PricedUsage(), model)
    except LookupError:
        return None
