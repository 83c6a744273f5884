"""JSON Schemas of team files and plan files, for editors. The loaders accept a little more, and check much more."""

from chargehand.team.schemas.plans import PLAN_FILE
from chargehand.team.schemas.teams import TEAM_FILE

SCHEMAS = {"team": TEAM_FILE, "plan": PLAN_FILE}
