"""Everything that differs between a capable model and a small one: prompts, limits and the choice of roles.

`style_for` is the only code that tests `ModelProfile.small`. Other code asks a `Style` for the value that it needs, so
nothing that is tuned for small models can reach a capable model.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct


class MemoryLimit(NamedTuple):
    """How much a run is told from memory."""

    entries: int
    size: int


class Style(Struct, frozen=True, kw_only=True):
    """How one class of model is prompted. The defaults are for a capable model."""

    small: bool = False
    """Only for records that carry the choice, such as `ToolContext`. To vary behaviour, add a field instead."""

    # Prompts, by their names in `agent/prompts/`.
    worker_prompt: str = "worker"
    answer_prompt: str = "answer"
    extract_prompt: str = "extract"
    cited_form_prompt: str | None = None
    """Shows the form of a reply with evidence by example. None shows its JSON Schema."""
    cannot_prompt: str | None = None
    """Follows the form of a reply, where `worker_prompt` doesn't say how to decline a task."""
    team_instructions_prompt: str | None = "team_instructions"
    """Introduces a team's instructions to a worker that writes its answer. None gives them with no introduction."""
    repeats_description: bool = True
    """A worker's system prompt has its description even if it also has instructions."""
    shows_labels: bool = True
    """The synthesizer is shown task ids and evidence labels, and is asked to cite them."""

    # Roles and replies.
    planner: Literal["graph", "objectives"] = "graph"
    """Whether the planner writes whole packets, or only objectives from which code makes the graph."""
    planner_reads_attachments: bool = True
    """If not, the planner is given only their names."""
    code_searches: bool = False
    """Code does all the searching and reading for `search_first` and `read_first` workers, which get no file tools."""
    tools_on_last_turn: bool = True
    """Hosted models must be offered the tools that their transcript uses."""
    repeats_results: bool = True
    """A repeated tool call is shown its result again, and not a notice that the result is the same."""
    cite_by: Literal["quote", "number"] = "quote"
    """The default of a worker's `cite_by`."""
    cites_one_sentence: bool = False
    """A reply first says whether the passages state the answer, and then cites one sentence, which code corrects."""
    converts_dates: bool = True
    """The extractor writes dates as YYYY-MM-DD. If not, it copies them and code converts them."""
    doubts_extracted_values: bool = False
    """Code checks an extracted value against rival values and nearby words, and doesn't press for a missing value."""
    extracts_from_every_page: bool = True
    """The extractor asks every page for every field. If not, it reads on only for lists, gaps and corrections."""

    # The built-in code team.
    plans_code: bool = True
    """The planner splits a change. If not, the whole change is one task."""
    edits_with_tools: bool = True
    """The coder finds and edits code by itself. If not, code shows it the function that the goal names."""

    # The built-in review team.
    review_piece_chars: int = 12_000
    review_line_field: Literal["near_line", "line"] = "near_line"
    """Code fills in `line` from a cited number. A model that copies quotes would have to count lines to give it."""
    review_tools: bool = True
    review_focus_last: bool = False
    """A reviewer's focus is repeated at the end of its objective."""

    # Limits on prompts and replies.
    context_chars_per_token: int = 2
    """Characters of the team's other work for each token of the context window: 2 fills about two thirds of it."""
    verdict_chars: int = 600
    """The longest reason that the verifier may give."""
    added_memories: MemoryLimit = MemoryLimit(20, 8000)
    """Facts that a person added to memory."""
    recalled_memories: MemoryLimit = MemoryLimit(5, 12_000)
    """Results of earlier runs."""

    matching_tools: int = 8
    """Of a worker's many tools, how many are shown because they match the task."""
    skills_chars: int = 24_000
    """The descriptions of a worker's skills."""

    # Limits on tool results.
    whole_results: bool = False
    """If true, a result comes whole and with no notices, or else is an error."""
    result_page_chars: int = 40_000
    """A longer result of any tool is shown a page at a time."""
    page_chars: int = 12_000
    """One page of a document or a diff, or the output of a Python program."""
    listing_entries: int = 200
    search_passages: int = 8
    search_chars: int = 9000
    unreadable_files: int = 8
    """How many files a notice about unreadable files names."""
    commit_paths: int = 8
    """How many paths a commit lists in the git log."""
    web_results: int = 10
    web_snippet_chars: int = 600


STANDARD = Style()
SMALL = Style(
    small=True,
    worker_prompt="worker_small",
    answer_prompt="answer_small",
    extract_prompt="extract_small",
    cited_form_prompt="form_cited_small",
    cannot_prompt="cannot_small",
    team_instructions_prompt=None,
    repeats_description=False,  # Every token costs time, and instructions say all that a description does.
    shows_labels=False,
    planner="objectives",
    planner_reads_attachments=False,
    code_searches=True,
    tools_on_last_turn=False,  # Without tools, the model has to answer.
    repeats_results=False,  # Reading a result a second time takes as long as the first.
    cite_by="number",
    cites_one_sentence=True,  # Given room for a second sentence, the model names an irrelevant one.
    converts_dates=False,  # Held to YYYY-MM-DD, the model turns "3 March 2024" into 3033-04-24.
    doubts_extracted_values=True,
    extracts_from_every_page=False,
    plans_code=False,
    edits_with_tools=False,
    review_piece_chars=1600,
    review_line_field="line",
    review_tools=False,
    review_focus_last=True,  # The model heeds most what it read last.
    context_chars_per_token=1,
    verdict_chars=100,
    added_memories=MemoryLimit(5, 1500),
    recalled_memories=MemoryLimit(2, 2000),
    matching_tools=3,
    skills_chars=2500,
    result_page_chars=2500,
    page_chars=1500,
    listing_entries=25,
    search_passages=3,
    search_chars=1050,
    unreadable_files=2,
    commit_paths=3,
    web_results=4,
    web_snippet_chars=200,
)
_WHOLE = 8_000_000
CODE = Style(
    whole_results=True,
    result_page_chars=_WHOLE,
    page_chars=_WHOLE,
    listing_entries=_WHOLE,
    commit_paths=_WHOLE,
    web_results=_WHOLE,
    web_snippet_chars=_WHOLE,
)
"""For the results that go to a made tool's code, which would take a first page for the whole."""


def style_for(*, small: bool) -> Style:
    return SMALL if small else STANDARD


def shared_style(styles: Iterable[Style]) -> Style:
    """The style for text that several models will read, which must fit the smallest of them."""
    return SMALL if SMALL in styles else STANDARD
