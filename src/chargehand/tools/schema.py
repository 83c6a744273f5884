"""Turns a function's parameters into a JSON Schema for a model, and validates the arguments that the model sends.

The schema is as short as it can be, since every model call pays for it.
"""

import inspect
import json
import sys
import typing
from collections.abc import Collection
from copy import deepcopy
from functools import lru_cache, partial
from types import EllipsisType, NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

import docstring_parser
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.messages import Schema
from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.process.callables import Function, docstring_of, layers

_MAX_ERRORS = 5
_MAX_ECHO = 60
_SCHEMA_MAPS = {"properties", "patternProperties"}
_SCHEMA_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SCHEMAS = {"items", "additionalProperties", "propertyNames", "contains", "not"}
# A discriminator's mapping points at definitions that are inlined, and its branches' constants say the same.
_NOISE = {"title", "discriminator", "$defs"}
_PLAIN = (str, int, bool, NoneType, EllipsisType)


class Parameters:
    """The parameters of one tool: those that the model fills, and those that get the ToolContext."""

    def __init__(self, tool: str, function: Function) -> None:
        self._tool = tool
        self._contexts: list[str] = []
        self._fields: dict[str, tuple[Any, Any]] = {}
        for parameter in self._open_parameters(function):
            hint = self._hint(parameter, function)
            if _is_context(hint):
                self._contexts.append(parameter.name)
            else:
                self._fields[parameter.name] = (
                    hint,
                    ... if parameter.default is parameter.empty else parameter.default,
                )

        try:
            self._model, self.schema = _model_and_schema(self._fields)
        except Exception as error:
            raise self._explain_schema_error(error) from error

        self.summary, described = _read_docstring(function)
        for name, schema in self.schema["properties"].items():
            if name in described and not self._model.model_fields[_slot(name)].description:
                schema["description"] = described[name]

    def bind(self, arguments: str, context: ToolContext, spelled_out: Collection[str] = ()) -> dict[str, Any]:
        """Validates JSON and returns keyword arguments. Those in `spelled_out` are included even if left at their
        default.
        """
        given = parse_arguments(self._tool, arguments)
        problems = unknown_arguments(given, self._fields)
        try:
            values = self._model.model_validate_json(json.dumps(given))
        except ValidationError as error:
            problems += [_problem(detail) for detail in error.errors(include_url=False)]
        except Exception as error:
            problems.append(f"Checking them raised {type(error).__name__}: {error}")
        refuse_if_any(self._tool, problems)
        # Python fills in the other defaults itself, but would take a Field(...) for the value.
        wanted = {*given, *spelled_out}
        passed = [n for n, (_, default) in self._fields.items() if n in wanted or _needs_filling(default)]
        return {name: getattr(values, _slot(name)) for name in passed} | dict.fromkeys(self._contexts, context)

    def _open_parameters(self, function: Function) -> list[inspect.Parameter]:
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError) as error:
            raise ConfigError(f'Tool "{self._tool}" has no readable signature. Wrap it in a function.') from error
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise self._refusal(
                    parameter.name, f"is {parameter.kind.description}. A model passes each argument by its own name."
                )
        # What a partial fixed, such as a credential, is not the model's to see or change.
        fixed = {name for layer in layers(function) if isinstance(layer, partial) for name in layer.keywords}
        return [parameter for parameter in parameters if parameter.name not in fixed]

    def _hint(self, parameter: inspect.Parameter, function: Function) -> Any:
        """Resolves hints one by one, so that a return type imported only for type checkers does no harm."""
        if parameter.annotation is parameter.empty:
            return Any
        *_, inner = layers(function)
        names = getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            return get_type_hints(holder, names, _enclosed(inner), include_extras=True)["hint"]
        except Exception as error:
            raise self._refusal(
                parameter.name, f"has a type that can't be found ({error}). Define or import it at module level."
            ) from error

    def _explain_schema_error(self, error: Exception) -> ConfigError:
        for name, field in self._fields.items():
            try:
                compact_schema(_model({name: field}))
            except Exception:
                return self._refusal(
                    name,
                    f"has a type that JSON can't express: {inspect.formatannotation(field[0])}. Use plain types, "
                    "a dataclass or a Pydantic model. Pass clients in deps, and take a ToolContext.",
                )
        return ConfigError(f'Tool "{self._tool}": its parameters can\'t be described: {error}')

    def _refusal(self, parameter: str, why: str) -> ConfigError:
        return ConfigError(f'Tool "{self._tool}": parameter "{parameter}" {why}')


def parse_arguments(tool: str, arguments: str) -> dict[str, Any]:
    try:
        given = json.loads(arguments, parse_constant=_refuse_constant) if arguments.strip() else {}
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments for {tool} are not valid JSON: {error}.") from None
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise ToolError(f"The arguments for {tool} must be a JSON object, not {_short(arguments.strip())}.")
    return given


def unknown_arguments(given: Collection[str], known: Collection[str]) -> list[str]:
    return [f'Unknown argument "{_short(name)}". {suggest(name, known)}' for name in given if name not in known]


def refuse_if_any(tool: str, problems: list[str]) -> None:
    if problems:
        more = f" And {len(problems) - _MAX_ERRORS} more." if len(problems) > _MAX_ERRORS else ""
        raise ToolError(f"Bad arguments for {tool}. {' '.join(problems[:_MAX_ERRORS])}{more}")


def compact_schema(model: type[BaseModel]) -> Schema:
    """A model's schema with no titles, and no references but those of recursive types: small models
    don't follow them.
    """
    full = model.model_json_schema(schema_generator=_Generator)
    definitions = full.get("$defs", {})
    recursive: dict[str, Schema] = {}

    def visit(schema: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict):
            return schema
        result: Schema = {}
        for key, value in schema.items():
            if key == "$ref" and (name := value.removeprefix("#/$defs/")) in definitions:
                if name not in within:
                    result = visit(definitions[name], (*within, name)) | result
                    continue
                result[key] = value
                if name not in recursive:
                    recursive[name] = {}
                    recursive[name] = visit(definitions[name], (name,))
            elif key in _SCHEMA_MAPS:
                result[key] = {field: visit(member, within) for field, member in value.items()}
            elif key in _SCHEMA_LISTS:
                result[key] = [visit(member, within) for member in value]
            elif key in _SCHEMAS:
                result[key] = visit(value, within)
            elif key not in _NOISE and (key, value) != ("default", None):
                result[key] = value
        return result

    root: Schema = visit(full, ()) | {"additionalProperties": False}
    return root | {"$defs": recursive} if recursive else root


def pydantic_compatible(kind: Any, outer: tuple[Any, ...] = ()) -> Any:
    """The same type with each `typing.TypedDict` in it rebuilt, since Pydantic refuses those before Python 3.12.

    A TypedDict that holds itself is left for Pydantic to refuse.
    """
    if sys.version_info >= (3, 12) or kind in outer:
        return kind
    if typing.is_typeddict(kind):
        fields = {}
        for name, hint in get_type_hints(kind, include_extras=True).items():
            hint = pydantic_compatible(hint, (*outer, kind))
            marked = get_origin(hint) in (Required, NotRequired)
            fields[name] = hint if marked or name in kind.__required_keys__ else NotRequired[hint]
        rebuilt = typing_extensions.TypedDict(kind.__name__, fields)  # type: ignore[misc]
        rebuilt.__doc__ = kind.__doc__
        return rebuilt
    given = get_args(kind)
    inner = tuple(pydantic_compatible(each, outer) for each in given)
    if all(new is old for new, old in zip(inner, given, strict=True)):
        return kind
    origin: Any = typing.Union if isinstance(kind, UnionType) else get_origin(kind)
    return origin[inner if len(inner) > 1 else inner[0]]


def _slot(name: str) -> str:
    """The model's field for a parameter, which is its alias, since Pydantic reserves names such as `copy` and `_x`."""
    return f"argument_{name}"


def _model_and_schema(fields: dict[str, tuple[Any, Any]]) -> tuple[type[BaseModel], Schema]:
    """Tools with the same plain parameters share a model, since each worker makes its built-in tools anew."""
    if all(hint in _PLAIN and type(default) in _PLAIN for hint, default in fields.values()):
        # The repr is in the key because 1 == True.
        model, schema = _shared_model(tuple((name, field, repr(field)) for name, field in fields.items()))
        return model, deepcopy(schema)
    model = _model(fields)
    return model, compact_schema(model)


@lru_cache(maxsize=256)
def _shared_model(fields: tuple[tuple[str, tuple[Any, Any], str], ...]) -> tuple[type[BaseModel], Schema]:
    model = _model({name: field for name, field, _ in fields})
    return model, compact_schema(model)


def _model(fields: dict[str, tuple[Any, Any]]) -> type[BaseModel]:
    definitions: dict[str, Any] = {}
    for name, (hint, default) in fields.items():
        alias = Field(alias=name, validation_alias=name)
        if isinstance(default, FieldInfo):
            definitions[_slot(name)] = Annotated[hint, default, alias]
        elif default is ...:
            definitions[_slot(name)] = Annotated[hint, alias]
        else:
            definitions[_slot(name)] = (Annotated[hint, alias], default)
    return create_model("Arguments", __config__=ConfigDict(extra="ignore"), **definitions)


def _needs_filling(default: object) -> bool:
    return default is ... or isinstance(default, FieldInfo)


def _is_context(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _is_context(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return all(member is NoneType or _is_context(member) for member in get_args(hint))
    return (get_origin(hint) or hint) is ToolContext


def _enclosed(function: Any) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals)
    except (TypeError, ValueError):
        return {}


def _read_docstring(function: Function) -> tuple[str, dict[str, str]]:
    text = docstring_of(function)
    try:
        # The parser strips the common indent of every line after the first, which would flatten a lone section.
        parsed = docstring_parser.parse(f"\n{text}")
    except docstring_parser.ParseError:
        return text, {}
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    summary = gap.join(filter(None, (parsed.short_description, parsed.long_description)))
    return summary, {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _problem(detail: Any) -> str:
    place = _short(".".join(map(str, detail["loc"])))
    if detail["type"] == "missing":
        return f'"{place}" is required.'
    if not place:
        return f"{detail['msg']}."
    return f'"{place}": {detail["msg"]} (got {_short(json.dumps(detail["input"], default=str, ensure_ascii=False))}).'


def _short(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _MAX_ECHO else f"{text[:_MAX_ECHO]}..."


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value
