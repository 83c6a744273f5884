"""Counts, times, prices and shares as people read them."""

import math


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float, *, tenths: bool = True) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s" if tenths else f"{int(seconds)}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def dollars(usd: float) -> str:
    """An amount with at least two significant digits, so that a cheap call never seems to be free."""
    if usd >= 0.99995 or usd <= 0:
        return f"${usd:,.2f}"
    text = f"{usd:.{max(4, 1 - math.floor(math.log10(usd)))}f}"
    return f"${text[:6]}{text[6:].rstrip('0')}"


def percent(share: float | None) -> str:
    """A share as a percentage. It is never rounded to none or to all, which would hide one failure in a thousand."""
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def run_status(status: str, *, declined: bool) -> str:
    return f"{status} (declined)" if declined else status
