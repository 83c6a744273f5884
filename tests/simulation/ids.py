"""Reads task ids with no help from the core, so that the checks don't share its mistakes."""


def under(id: str, tops: tuple[str, ...]) -> bool:
    """Whether the task is one of `tops` or below one, going by its id alone."""
    return any(not top or id == top or id.startswith((f"{top}/", f"{top}[")) for top in tops)
