"""`ToolLibrary`: lists, approves and deletes the tools that teams' workers have made."""

from collections.abc import Sequence

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.spec import fields
from chargehand.store import Store
from chargehand.store.database import StoreLocation
from chargehand.store.tool_library import LibraryStore, LibraryTool
from chargehand.team.runs import login_name


class ToolLibrary:
    """The made tools of one store, kept apart for each team's name and user. See `docs/guides/toolsmith.md`.

    `team` and `user` narrow every method. With `user=""` only the tools of runs that had no user are meant.
    """

    def __init__(self, store: StoreLocation = None, *, by: str | None = None) -> None:
        """`by` is recorded with each approval. The default is this process's user."""
        self._store, self._by = store, login_name() if by is None else str(by)

    def list(self, team: str | None = None, *, user: str | None = None, pending: bool = False) -> Sequence[LibraryTool]:
        """The newest version of each tool, active or withdrawn. With `pending`, the versions that await approval."""
        versions = self._versions(team, user, None)
        if pending:
            return [each for each in versions if each.status == "pending"]
        newest: dict[object, LibraryTool] = {}
        for each in versions:
            if each.status != "pending":
                newest.setdefault((each.team, each.user, each.name), each)
        return [*newest.values()]

    def versions(self, name: str, *, team: str | None = None, user: str | None = None) -> Sequence[LibraryTool]:
        """Every version of one tool, the newest first. Raises ConfigError if several libraries have that name."""
        if not isinstance(name, str):
            raise ConfigError(f"A tool's name is text, not {repr(name)[:80]}.")
        if not (found := self._versions(team, user, name) if name.isprintable() else ()):
            known = {each.name for each in self._versions(team, user, None)}
            hint = suggest(name, sorted(known)) if known else "`chargehand tools` lists the tools."
            raise ConfigError(f"The library has no tool {name[:80]!r}. {hint}")
        if len(owners := dict.fromkeys((each.team, each.user or "") for each in found)) > 1:
            listed = "; ".join(f'team "{team}", user "{user}"' for team, user in [*owners][:10])
            raise ConfigError(f'Several libraries have a tool "{name}". Name its team and its user: {listed}.')
        return found

    def get(
        self, name: str, *, team: str | None = None, user: str | None = None, version: int | None = None
    ) -> LibraryTool:
        """One version of a tool, by default the newest."""
        versions = self.versions(name, team=team, user=user)
        if (found := next((each for each in versions if version in (None, each.version)), None)) is None:
            numbers = ", ".join(str(each.version) for each in reversed(versions))
            raise ConfigError(f'The tool "{name}" has no version {repr(version)[:40]}. It has {numbers}.')
        return found

    def approve(
        self, name: str, *, team: str | None = None, user: str | None = None, version: int | None = None
    ) -> LibraryTool:
        """Lets later runs use a version that is pending or withdrawn. What was untrusted stays untrusted."""
        versions = self.versions(name, team=team, user=user)
        if version is None and len(waiting := [each.version for each in versions if each.status == "pending"]) > 1:
            numbers = ", ".join(map(str, reversed(waiting)))
            raise ConfigError(f'Versions {numbers} of "{name}" await approval. Name the version that you have read.')
        tool = self.get(name, team=team, user=user, version=version)
        if tool.status == "active":
            raise ConfigError(f'Version {tool.version} of "{name}" needs no approval.')
        if later := next((each for each in versions if each.version > tool.version and each.status != "pending"), None):
            raise ConfigError(f'Runs would still get version {later.version} of "{name}". Delete that version first.')
        with Store(self._store) as store:
            if not LibraryStore(store.database).approve(tool, self._by):
                raise ConfigError(f'Version {tool.version} of "{name}" has just been deleted.')
        return self.get(name, team=tool.team, user=tool.user or "", version=tool.version)

    def delete(
        self, name: str, *, team: str | None = None, user: str | None = None, version: int | None = None
    ) -> Sequence[LibraryTool]:
        """Deletes one version of a tool, or else all. Returns them. Runs' journals keep the code that they recorded."""
        if version is None:
            return self._delete(self.versions(name, team=team, user=user))
        return self._delete([self.get(name, team=team, user=user, version=version)])

    def clear(self, team: str | None = None, *, user: str | None = None) -> Sequence[LibraryTool]:
        """Deletes every version of every tool, or of this team's or this user's. Returns them."""
        return self._delete(self._versions(team, user, None))

    def _delete(self, tools: Sequence[LibraryTool]) -> Sequence[LibraryTool]:
        if tools:
            with Store(self._store) as store:
                LibraryStore(store.database).delete(tools)
                store.database.erase()
        return tools

    def _versions(self, team: str | None, user: str | None, name: str | None) -> Sequence[LibraryTool]:
        if team is not None:
            fields.name("A team's name", team)
        if user != "":
            fields.checked_user(user)
        with Store(self._store) as store:
            return LibraryStore(store.database).versions(team, user, name) if store.exists else []
