"""The lines that tell a model where it is in a long result, and what could not be read."""

from collections.abc import Sequence

from chargehand.contracts.tooling import ToolError, Unreadable


def check_page(page: int, pages: int) -> None:
    if not 1 <= page <= pages:
        raise ToolError(
            f"There is no page {page}. " + ("There is only page 1." if pages == 1 else f"Use 1 to {pages}.")
        )


def page_notice(page: int, pages: int) -> str:
    following = f" For the next, call again with page={page + 1}." if page < pages else ""
    return f"Page {page} of {pages}.{following}"


def unreadable_notice(unreadable: Sequence[Unreadable], *, small: bool) -> str:
    if not unreadable:
        return ""
    shown = unreadable[: 2 if small else 8]
    names = "; ".join(f"{item.path} ({item.reason})" for item in shown)
    rest = f"; and {len(unreadable) - len(shown)} more" if len(unreadable) > len(shown) else ""
    return f"Could not read: {names}{rest}."


def some_of(paths: Sequence[str], most: int = 5) -> str:
    return ", ".join(paths[:most]) + (f" and {len(paths) - most:,} more" if len(paths) > most else "")


def all_hidden(paths: Sequence[str]) -> str:
    return f"The only files in scope are ignored by git or look like credentials: {some_of(paths)}."
