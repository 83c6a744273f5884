"""The keywords that `Worker` and `Supervisor` share, and how a team passes keywords down."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Annotated, Any, get_args

from chargehand.contracts.limits import Budget
from chargehand.contracts.policies import DEFAULT_POOL, GuardrailPoint, OnUntrusted
from chargehand.models import Model
from chargehand.spec.entries import SettingError
from chargehand.spec.fields import (
    BUDGET,
    COUNT,
    DURATION,
    FLAG,
    MODEL,
    MODELS,
    NAME,
    NAMES,
    OUTPUT,
    RULES,
    TEXT,
    TEXTS,
    VERIFIER,
    choice,
    guardrails,
)
from chargehand.spec.keywords import Keyword, KeywordChecked, accumulate, declared_keywords, nearest

Guardrails = Mapping[str, Callable[..., Any] | Sequence[Callable[..., Any]]]

# The kinds of worker that a keyword can be limited to.
MODEL_ONLY = ("model",)
FUNCTION_ONLY = ("function",)
ANY_CODE = ("function", "agent", "command", "a2a")
NOT_PERSON = ("model", *ANY_CODE)

_NOT_PASSED_DOWN = ("goal", "answer")
"""A nested team's goal is a task of its parent's plan, and its answer is a worker's output."""


@dataclass(frozen=True, eq=False, repr=False)
class Definition(KeywordChecked):
    """A worker or a team as its author wrote it. `spec/keywords.py` explains the declarations."""

    name: Annotated[str, Keyword(NAME, "By default its key or, for the file's team, the file's stem.")]
    description: Annotated[str, Keyword(TEXT, "What a planner chooses it by.", fingerprint=True)] = ""
    _: KW_ONLY
    instructions: Annotated[str, Keyword(TEXT, "Added to its prompts.", kinds=MODEL_ONLY, fingerprint=True)] = ""
    rules: Annotated[
        Sequence[str],
        Keyword(RULES, "Standing rules, shown with each task.", kinds=MODEL_ONLY, inherit=accumulate, fingerprint=True),
    ] = ()
    output: Annotated[
        Any, Keyword(OUTPUT, "Its result's shape: shorthand, JSON Schema, or module:Class.", fingerprint=True)
    ] = None
    model: Annotated[str | Model | None, Keyword(MODEL, "provider:model, or local.", kinds=MODEL_ONLY)] = None
    fallback_models: Annotated[
        Sequence[str | Model], Keyword(MODELS, "Tried in order when the model fails.", kinds=MODEL_ONLY)
    ] = ()
    tiers: Annotated[
        Sequence[str | Model],
        Keyword(MODELS, "Models from cheap to dear, each tried after a failed check.", kinds=MODEL_ONLY),
    ] = ()
    cache: Annotated[
        bool | None,
        Keyword(FLAG, "Keeps its model's replies for later runs.", kinds=MODEL_ONLY, inherit=nearest(False)),
    ] = None
    verifier: Annotated[
        str | Model | bool | None,
        Keyword(VERIFIER, "A model that judges outputs.", kinds=MODEL_ONLY, inherit=nearest(False)),
    ] = None
    on_untrusted: Annotated[
        OnUntrusted | None,
        Keyword(
            choice(OnUntrusted),
            "Whether `once` tools need approval after untrusted content.",
            kinds=NOT_PERSON,
            inherit=nearest("ask"),
        ),
    ] = None
    capabilities: Annotated[Sequence[str], Keyword(NAMES, "What a packet may ask for in place of its name.")] = ()
    examples: Annotated[Sequence[str], Keyword(TEXTS, "Work that suits it, for routing.")] = ()
    timeout: Annotated[float | str | None, Keyword(DURATION, "For one attempt.", kinds=NOT_PERSON)] = None
    attempts: Annotated[int, Keyword(COUNT, "In all, the first included.")] = 3
    budget: Annotated[
        Budget | None, Keyword(BUDGET, "Caps for each of its tasks or, for the file's team, for the run.")
    ] = None
    pool: Annotated[
        str | None,
        Keyword(NAME, "On many machines, the processes that make its calls.", inherit=nearest(DEFAULT_POOL)),
    ] = None

    def _check_tiers(self, what: str) -> None:
        if self.tiers and self.model is not None:
            cause = "tiers names all its models, cheapest first, so it takes no model beside them."
            raise SettingError(f'{what} "{self.name}": {cause}', "tiers")


class Settings(SimpleNamespace):
    """The value of each of a definition's keywords after inheritance, as an attribute of the same name."""


def settings_of(definition: Definition, outer: Settings) -> Settings:
    """`outer` is the settings of the team above, and is empty for the outermost team."""
    settings = Settings()
    for name, keyword in declared_keywords(type(definition)).items():
        own = getattr(definition, name)
        setattr(settings, name, keyword.inherit(getattr(outer, name, None), own) if keyword.inherit else own)
    return settings


def guardrails_keyword(*points: str) -> Keyword:
    """Workers and teams both take `guardrails`, at different points."""
    return Keyword(guardrails(*points), "Functions that check what passes.", inherit=_chain, fingerprint=True)


def _chain(outer: Mapping[str, Any] | None, own: Mapping[str, Any] | None) -> dict[str, tuple[Any, ...]]:
    """Guardrails add up, so that nothing inside a team can drop them. The outermost team's run last."""
    inherited = {point: chain for point, chain in (outer or {}).items() if point not in _NOT_PASSED_DOWN}
    return {point: (*(own or {}).get(point, ()), *inherited.get(point, ())) for point in get_args(GuardrailPoint)}
