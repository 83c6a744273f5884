"""What the simulator raises when a promise is broken."""


class Violation(AssertionError):
    def __init__(self, invariant: str, detail: object) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


def require(holds: object, invariant: str, *detail: object) -> None:
    if not holds:
        raise Violation(invariant, " ".join(map(str, detail)))


def under(id: str, tops: tuple[str, ...]) -> bool:
    """Whether the task is one of `tops` or below one, going by its id alone."""
    return any(not top or id == top or id.startswith((f"{top}/", f"{top}[")) for top in tops)
