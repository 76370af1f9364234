"""Estimating what a request cost, from the price list that comes with `genai-prices`."""

from datetime import UTC, datetime
from functools import cache

from genai_prices import Usage as PricedUsage
from genai_prices import calc_price
from genai_prices.types import PriceCalculation

from apeira import Usage

_LAST_MS = 2**32 * 1000


def cost_of(model: str, usage: Usage, cache_writes: int, timestamp: int) -> float | None:
    """Return US dollars at that day's list price, or `None` if it cannot be told."""
    if not (listed := _listing(model)):
        return None
    tokens = PricedUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=cache_writes,
    )
    when = datetime.fromtimestamp(timestamp / 1000, UTC) if 0 < timestamp < _LAST_MS else None
    try:
        return float(
            listed.model.calc_price(
                tokens, listed.provider, genai_request_timestamp=when
            ).total_price
        )
    except ValueError:  # The counts contradict each other.
        return None


@cache
def _listing(model: str) -> PriceCalculation | None:
    try:
        return calc_price(PricedUsage(), model)
    except LookupError:
        return None
