"""How a keyword is declared, and what is derived from the declaration.

A keyword of `Worker` or `Supervisor` is a dataclass field with a `Keyword` in its annotation:

    max_turns: Annotated[int, Keyword(COUNT, "Model calls in one attempt.", kinds=MODEL_ONLY)] = 20

Type checkers and editors see an ordinary field. The `Keyword` gives its validation, its reading from a team file, its
JSON Schema, its inheritance and its part in the resume fingerprint. The keys of tools, routers, models and limits in a
team file are plain tables of `Keyword`s.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any

from chargehand.agent.plans.parse import unknown_key
from chargehand.contracts.errors import ConfigError
from chargehand.spec.entries import ConfigEntry, SettingError

Schema = dict[str, Any]
Validator = Callable[[str, Any], Any]
"""Takes a keyword's name and value, and returns the value to keep. Raises ConfigError for a bad value."""
Inheritance = Callable[[Any, Any], Any]
"""Takes the value of the team above (None at the top) and a definition's own value, and returns the one that holds."""


@dataclass(frozen=True, eq=False)
class ValueType:
    """What a keyword may hold. `spec/fields.py` has the common types."""

    schema: Schema
    """The JSON Schema of the value in a team file."""
    check: Validator = lambda key, value: value
    """Validates the Python value."""
    read: Callable[[ConfigEntry], Any] = lambda entry: entry.value
    """Turns the entry of a team file into the Python value."""

    def __call__(self, key: str, value: object) -> Any:
        return self.check(key, value)


@dataclass(frozen=True, eq=False, repr=False)
class Keyword:
    """The declaration of one keyword."""

    type: ValueType
    help: str
    """What an editor shows for the key in a team file."""
    _: KW_ONLY
    kinds: Collection[str] | None = None
    """The kinds of worker that take the keyword, or None for all. The others refuse any value but the default."""
    always_allowed: tuple[Any, ...] = ()
    """Further values that every kind of worker takes."""
    requires: str | None = None
    """Another keyword, without which this keyword is refused."""
    form: str | None = None
    """How to write the value, for a key that a team file may not leave empty."""
    inherit: Inheritance | None = None
    """How a team passes the keyword down to the workers and teams inside it."""
    fingerprint: bool = False
    """A resumed run reports a change of the value, which must be a function or data with a stable `repr`.

    A keyword that is also a field of `WorkerPolicy` or `TeamPolicy` is compared anyway.
    """

    def __repr__(self) -> str:
        return repr(self.help)


Keywords = Mapping[str, Keyword]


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


def declared_keywords(definition_class: type) -> Keywords:
    """The keywords that a dataclass declares, in the order of its fields."""
    return _declarations(definition_class)


def validate_keywords(definition: Any, what: str) -> None:
    """Checks and normalises the keywords of a frozen dataclass in place. `what` is "worker" or "team"."""
    for name, keyword in declared_keywords(type(definition)).items():
        value = getattr(definition, name)
        if value is None and default_of(type(definition), name) is None:
            continue
        try:
            object.__setattr__(definition, name, keyword.type.check(name, value))
        except ConfigError as error:
            raise keyword_error(definition, what, name, error) from None


def default_of(definition_class: Any, name: str) -> Any:
    return definition_class.__dataclass_fields__[name].default


def keyword_error(definition: Any, what: str, key: str, cause: ConfigError) -> SettingError:
    """The error with the definition's name and the keyword's place added."""
    inner = cause.place if isinstance(cause, SettingError) else ()
    return SettingError(f'{what} "{str(definition.name)[:64]}": {cause}', key, *inner)


def read_keywords(entry: ConfigEntry, keywords: Keywords, keys: Iterable[str]) -> dict[str, Any]:
    """The Python values of these keys of a mapping in a team file."""
    return {key: keywords[key].type.read(entry[key]) for key in keys}


def nearest(default: object) -> Inheritance:
    """A definition's own value replaces its team's. `default` holds where no value is set."""
    return lambda outer, own: own if own is not None else default if outer is None else outer


def accumulate(outer: tuple[Any, ...] | None, own: tuple[Any, ...]) -> tuple[Any, ...]:
    """A definition's own values are added to its team's, so that nothing inside a team can drop them."""
    return (*(outer or ()), *own)


def mapping_schema(keywords: Keywords, *required: str) -> Schema:
    """The JSON Schema of a mapping that has these keys and no others."""
    properties = {key: {**keyword.type.schema, "description": keyword.help} for key, keyword in keywords.items()}
    whole = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**whole, "required": list(required)} if required else whole


def any_of(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def one_or_list(schema: Schema) -> Schema:
    return any_of(schema, {"type": "array", "items": schema})


def by_name(schema: Schema) -> Schema:
    """The JSON Schema of a mapping from any names to such values."""
    return {"type": "object", "additionalProperties": schema}


def schema_ref(name: str) -> Schema:
    """Refers to one of the `definitions` in `team/json_schema.py`."""
    # Draft 7 ignores whatever stands beside a `$ref`, such as a description.
    return {"allOf": [{"$ref": f"#/definitions/{name}"}]}


@cache
def _declarations(definition_class: Any) -> Keywords:
    return {
        field.name: annotation
        for field in fields(definition_class)
        for annotation in getattr(field.type, "__metadata__", ())
        if isinstance(annotation, Keyword)
    }
