"""Counts, times, prices and tasks as people read them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chargehand.trace.spans import Span


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float, *, tenths: bool = True) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s" if tenths else f"{int(seconds)}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:.4f}"


def subject(span: "Span") -> str:
    """What a sentence calls the task of a span."""
    if not span.task:
        return "the run"
    return f'task "{span.task}" ({span.worker})' if span.role == "work" else f'the supervisor\'s task "{span.task}"'
