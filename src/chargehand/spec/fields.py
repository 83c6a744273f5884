"""Checks the keywords of a worker or a supervisor, from Python and from team files alike."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from chargehand.agent.plans.parse import read_flag, unknown_key
from chargehand.agent.schema import OutputSchema
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import Rate, amount, count, seconds
from chargehand.contracts.policies import ProviderLimits
from chargehand.handlers.guardrails import keywords_of
from chargehand.store.redaction import Redactor

Validator = Callable[[str, Any], Any]
"""Takes a keyword and its value, and returns the value to keep."""
_NAME = re.compile(r"\w[\w .-]{0,63}(?<! )")
_NO_TIME = re.compile(r"0+(\.0*)? ?(ms|s|m|h|d)?")
flag = read_flag
LONGEST_USER = 200


class SettingError(ConfigError):
    """Names the keyword at fault, so that a team file can give its line."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


class KeywordChecked:
    """Reports a misspelt keyword as the decorators and team files do, where a dataclass would raise TypeError."""

    _given: frozenset[str]
    """The keywords that were written out, even at their defaults."""

    if not TYPE_CHECKING:

        def __new__(cls, *args, **keywords):
            known = inspect.signature(cls.__init__).parameters
            if all(each.kind is not each.VAR_KEYWORD for each in known.values()):
                for key in keywords:
                    if key not in known:
                        raise ConfigError(f"{cls.__name__}: {unknown_key(key, list(known)[1:])}")
            made = super().__new__(cls)
            vars(made)["_given"] = frozenset(keywords)
            return made


def validate_fields(definition: Any, what: str, rules: Mapping[str, Validator]) -> None:
    """Checks and normalises a frozen definition's fields in place."""
    for field in fields(definition):
        value = getattr(definition, field.name)
        if field.name not in rules or (value is None and field.default is None):
            continue
        with attribute_errors_to(definition, what, field.name):
            object.__setattr__(definition, field.name, rules[field.name](field.name, value))


@contextmanager
def attribute_errors_to(definition: Any, what: str, key: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        inner = error.place if isinstance(error, SettingError) else ()
        raise SettingError(f'{what} "{str(definition.name)[:64]}": {error}', key, *inner) from None


def name(key: str, value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise ConfigError(f"{key} must be up to 64 letters, digits, spaces, _, . or -, not {value!r}.")
    return value


def kind(wanted: Any, words: str) -> Validator:
    def rule(key: str, value: object) -> object:
        if not isinstance(value, wanted):
            raise ConfigError(f"{key} must be {words}, not {repr(value)[:80]}.")
        return value

    return rule


def one_of(*choices: str) -> Validator:
    def rule(key: str, value: object) -> object:
        if not isinstance(value, str) or value.lower() not in choices:
            raise ConfigError(f"{key} can't be {value!r}. {suggest(str(value), choices)}")
        return value.lower()

    return rule


def list_of(each: Validator) -> Validator:
    def rule(key: str, value: object) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise ConfigError(f"{key} must be a list, not {repr(value)[:80]}.")
        return tuple(each(f"each of {key}", entry) for entry in value)

    return rule


def model(key: str, value: object) -> object:
    from chargehand.models import resolve

    try:
        resolve(value)  # type: ignore[arg-type]
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None
    return value


def output(key: str, value: object) -> object:
    try:
        OutputSchema(value)
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None
    return value


def verifier(key: str, value: object) -> object:
    return value if isinstance(value, bool) else model(key, value)


def guardrails(*points: str) -> Validator:
    def rule(key: str, value: object) -> dict[str, tuple[Callable[..., Any], ...]]:
        if not isinstance(value, Mapping):
            raise ConfigError(f'{key} must map each point to its functions, as {{"output": [check]}} does.')
        chains = {}
        for point, given in value.items():
            if point not in points:
                raise SettingError(f'{key} has no point "{point}" here. {suggest(str(point), points)}', str(point))
            chains[point] = tuple(map(_guardrail, given if isinstance(given, list | tuple) else [given]))
        return chains

    return rule


def _guardrail(function: object) -> Callable[..., Any]:
    if not callable(function):
        raise ConfigError(f"a guardrail must be a function, not {repr(function)[:80]}.")
    keywords_of(function)
    return function


def one_or_more(each: Validator) -> Validator:
    return lambda key, value: list_of(each)(key, [value] if isinstance(value, str) else value)


def check_tiers(definition: Any, what: str) -> None:
    if definition.tiers and definition.model is not None:
        cause = "tiers names all its models, cheapest first, so it takes no model beside them."
        raise SettingError(f'{what} "{definition.name}": {cause}', "tiers")


def providers(key: str, value: object) -> dict[str, ProviderLimits]:
    example = "as {openai: {concurrency: 20}} does"
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must map each provider to its limits, {example}.")
    rules: dict[str, Validator] = {"concurrency": count, "rate": kind(Rate, "a Rate")}
    found = {}
    for provider, limits in value.items():
        if isinstance(limits, ProviderLimits):
            limits = {name: getattr(limits, name) for name in rules if getattr(limits, name)}
        place, checked = [str(provider)], {}
        try:
            known_as = text("its name", provider).lower()
            if not isinstance(limits, Mapping):
                raise ConfigError(f"its limits must be a mapping, {example}.")
            for name, limit in limits.items():
                place[1:] = [str(name)]
                if name not in rules:
                    raise ConfigError(unknown_key(name, rules))
                checked[name] = rules[name](name, limit)
            found[known_as] = ProviderLimits(**checked)
        except ConfigError as error:
            raise SettingError(f'provider "{provider}": {error}', *place) from None
    return found


def pause(key: str, value: object) -> float:
    if isinstance(value, str) and _NO_TIME.fullmatch(value):
        return 0.0
    return seconds(key, value) if isinstance(value, str) else amount(key, value)


def zero_or_more(key: str, value: object) -> int:
    return count(key, value, least=0)


text = kind(str, "text")
code = kind(Callable, "a function")


def checked_user(user: object) -> str | None:
    """Raises ConfigError for what can't be a user's name. A blank one would share what belongs to no user."""
    if user is None:
        return None
    if not (isinstance(user, str) and user.strip() and user.isprintable() and len(user) <= LONGEST_USER):
        raise ConfigError(f"user must be text of 1 to {LONGEST_USER} printable characters, not {repr(user)[:80]}.")
    if Redactor()(user) != user:
        raise ConfigError("user is recorded as it is, and this one holds a secret. Give a name or an id instead.")
    return user
