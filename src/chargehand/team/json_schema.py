"""The JSON Schemas of team files and plan files, for editors, assembled from the declarations of their keywords.

The loaders accept a little more than these schemas do, and check much more.
"""

from chargehand.spec.fields import BREAKER_KEYWORDS, MODEL_KEYWORDS, RATE_KEYWORDS, TEXT
from chargehand.spec.keywords import Keyword, any_of, declared_keywords, mapping_schema
from chargehand.spec.plan_file import EXTENSION_KEYS, PACKET_SCHEMA, PLAN_SCHEMA
from chargehand.spec.team import TeamDefinition
from chargehand.spec.tool_entries import ENTRY_SCHEMA
from chargehand.spec.worker import Worker

_DRAFT = "http://json-schema.org/draft-07/schema#"
_TEAM_KEYWORDS = declared_keywords(TeamDefinition)
_NESTED_TEAM = mapping_schema(
    {**_TEAM_KEYWORDS, "team": Keyword(TEXT, "A team file, module:name or a built-in team, to nest here.")}
) | any_of({"required": ["workers"]}, {"required": ["team"]})

SCHEMAS = {
    "team": {
        "$schema": _DRAFT,
        "title": "A chargehand team",
        **mapping_schema(_TEAM_KEYWORDS, "workers"),
        "patternProperties": EXTENSION_KEYS,
        "definitions": {
            "member": any_of(mapping_schema(declared_keywords(Worker)), _NESTED_TEAM),
            "model": any_of(TEXT.schema, mapping_schema(MODEL_KEYWORDS, "name")),
            "tool": ENTRY_SCHEMA,
            "rate": mapping_schema(RATE_KEYWORDS, "calls"),
            "breaker": mapping_schema(BREAKER_KEYWORDS),
            "packet": PACKET_SCHEMA,
        },
    },
    "plan": {"$schema": _DRAFT, "title": "A chargehand plan", **PLAN_SCHEMA, "definitions": {"packet": PACKET_SCHEMA}},
}
