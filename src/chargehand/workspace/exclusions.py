"""Recognises the files that are kept from models: credential files, and what a `.gitignore` excludes."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import translate
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

from chargehand.contracts.tools import ToolError
from chargehand.text.decode import decode_config

_DATA = ("json", "yaml", "yml", "toml", "ini", "cfg", "conf", "properties", "xml", "txt", "csv")
_CREDENTIAL_NAMES = (
    *(".env", ".env[-._*]*", "*.env", ".envrc", ".flaskenv", ".dev.vars", ".secrets", "*.secret", "*.secrets"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", "pgpass.conf", ".my.cnf", ".htpasswd", "htpasswd"),
    *(".git-credentials", ".dockercfg", ".s3cfg", ".boto", ".vault-token", ".vault_pass*", ".terraformrc"),
    *(f"{stem}{end}" for stem in ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519") for end in ("", "[-._*]*")),
    *("*_rsa", "*_ed25519", "*_ecdsa", "ssh_host_*_key", "secring.*"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.keytab", "*.kdbx", "*.ovpn"),
    *("*.tfstate", "*.tfstate.*backup", "*.tfvars", "*.tfvars.json", "kubeconfig", "*.kubeconfig", "rclone.conf"),
    *(f"{stem}.{end}" for stem in ("*credentials", "secret", "secrets", ".secrets", "kubeconfig") for end in _DATA),
    *("credentials", "credentials.tfrc.json", "client_secret*.json", "*service[-_]account*.json", "*accesskeys.csv"),
    *("serviceaccount*.json", "*firebase-adminsdk*.json", "token.json", "auth.json", "wp-config.php"),
)
_CREDENTIAL = re.compile("|".join(map(translate, _CREDENTIAL_NAMES)))
_CREDENTIAL_PLACE = re.compile(r"(^|/)(\.(ssh|aws|azure|gnupg|kube)/|\.docker/config\.json$)")
_PUBLIC = re.compile(r"\.(example|sample|template|dist|pub)(\.env)?$")
# `id_rsa.c` says what a source file is about, where `.env.js` says what it holds.
_KEY_SOURCE = re.compile(r"id_\w+\.(py|c|h|go|rs|js|ts|rb|java|sh|md)$")

_Rule = tuple[re.Pattern[str], bool]
"""What a line matches, and whether it excludes that. A line that begins with `!` does not."""


def is_credential(path: str) -> bool:
    """Whether a file of this name, or in this place, usually holds keys or passwords."""
    path = path.lower()
    name = path.rpartition("/")[2]
    if _PUBLIC.search(name) or _KEY_SOURCE.match(name):
        return False
    return bool(_CREDENTIAL.match(name) or _CREDENTIAL_PLACE.search(path))


class IgnoreRules:
    """The `.gitignore` files in a folder and below it. Each is read once, when it is first needed."""

    def __init__(self, root: Path, earlier: Callable[[str], bytes | None] = lambda path: None) -> None:
        """`earlier` gives the content to use for the `.gitignore` at a path, or None for what is on the disk."""
        self._root, self._earlier = root, earlier
        self._by_folder: dict[str, tuple[_Rule, ...]] = {}

    def excludes(self, path: str, *, folder: bool) -> bool:
        """Whether a rule excludes this very path. The nearest file decides, and in it the last line that matches."""
        names = path.split("/")
        for depth in reversed(range(len(names))):
            rest = "/".join(names[depth:])
            for regex, excluded in self._rules("/".join(names[:depth])):
                if _matches(regex, rest, folder=folder):
                    return excluded
        return False

    def hides(self, path: str) -> bool:
        """Whether the file, or a folder that it is in, is excluded."""
        names = normalize("NFC", path).split("/")
        return any(self.excludes("/".join(names[:end]), folder=end < len(names)) for end in range(1, len(names) + 1))

    def _rules(self, folder: str) -> tuple[_Rule, ...]:
        if folder not in self._by_folder:
            file = self._root / folder / ".gitignore"
            data = self._earlier(f"{folder}/.gitignore".removeprefix("/"))
            if data is None and os.path.isfile(file):
                with suppress(OSError):
                    data = file.read_bytes()
            try:
                text = decode_config(data or b"")
            except ValueError as error:  # Passing over the file would show what its rules were meant to hide.
                raise ToolError(f'"{file.relative_to(self._root)}" can\'t be read: {error}.') from None
            # Where the disk ignores letter case, another spelling would open an excluded file.
            self._by_folder[folder] = _parse(text, os.path.exists(file.with_name(".GITIGNORE"))) if text else ()
        return self._by_folder[folder]


@lru_cache(maxsize=256)
def _parse(text: str, any_case: bool) -> tuple[_Rule, ...]:
    """The rules, last line first."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    rules = []
    for line in reversed(normalize("NFC", text).split("\n")):
        # Git, too, passes over a line that it can't make sense of.
        with suppress(ValueError, re.error):
            regex, excluded = GitIgnoreSpecPattern.pattern_to_regex(line)
            if regex is not None:
                rules.append((re.compile(regex, re.IGNORECASE if any_case else 0), bool(excluded)))
    return tuple(rules)


def _matches(regex: re.Pattern[str], path: str, *, folder: bool) -> bool:
    """The library's expression also matches all that is in a matching folder, and then its group holds the slash."""
    if (found := regex.search(path)) and found.lastgroup is None:
        return True
    return folder and any(each.lastgroup and each.end() > len(path) for each in regex.finditer(f"{path}/"))
