"""Tools that workers write at run time: their source, and the record of the calls that they make to other tools."""

from msgspec import Struct

from chargehand.contracts.plans import Ref, Value

MAX_FAILURES = 3
"""A tool that fails this many times in a row is withdrawn."""
MAX_INNER_CALLS = 1000
"""The most calls that the made tools of one turn may make to other tools."""
MAX_DEPTH = 3
"""How many made tools may be running inside one another."""


class ToolSource(Struct, frozen=True, omit_defaults=True):
    """A Python function as a worker wrote it."""

    name: str
    description: str
    code: str
    tests: str
    signature: str = ""
    """The function's parameters and result, as Python writes them."""
    calls: tuple[str, ...] = ()
    """The other tools that the code names."""


class MadeTool(Struct, frozen=True, omit_defaults=True):
    """One version of a made tool, as a run knows it."""

    name: str
    digest: str
    """Equal for tools with the same name and code."""
    source: Ref
    """A stored `ToolSource`."""
    untrusted: bool = False
    """True if its task had read untrusted text before writing it. A task that uses the tool has then read it too."""
    version: int = 0
    """Its version in the library, or 0 for a tool that this run made."""
    failures: int = 0
    """How often in a row it had failed when it was taken from the library."""


class InnerResult(Struct, frozen=True, omit_defaults=True):
    """What came of one call that a made tool made: a stored message, the core's own `text`, or both."""

    tool: str
    message: Ref | None = None
    text: str = ""
    untrusted: bool = False
    refused: bool = False
    """True if the call was not made."""


class Exchange(Struct, frozen=True, omit_defaults=True):
    """One request of a made tool for calls, and their results. Its code is run again from these after a pause."""

    call: int
    """The number of the made tool's own call that ended with the request."""
    request: str
    """A digest of the calls as the code asked for them."""
    readings: Value = None
    """The times and random bytes that the code had read since its last request."""
    results: tuple[InnerResult, ...] = ()


class ToolsmithJob(Struct, frozen=True, omit_defaults=True):
    """What a call to one of the toolsmith's tools may know of the run."""

    library: tuple[str, str]
    """The team's name, and the user or "" for none."""
    tools: tuple[MadeTool, ...] = ()
    """The tools that the run has made. They take the place of the library's tools of the same names."""
    withdrawn: tuple[str, ...] = ()
    """The digests of the tools that the run has withdrawn."""
    after_untrusted: bool = False
    """True if the model had read untrusted text when it wrote the call."""
    prefetched: bool = False
    """True for the search that code makes before the model's first turn."""
    running: MadeTool | None = None
    """The tool whose `exchanges` these are. A newer version does not replace it in the middle of a call."""
    exchanges: tuple[Exchange, ...] = ()
    depth: int = 0
    """How many made tools the call is inside."""
    calls_left: int = MAX_INNER_CALLS
    in_tests: bool = False
    """True if the call is one of `make_tool`, or comes from its tests."""
    nested: tuple[InnerResult, ...] = ()
    """For the model's own call, the results of the calls that the made tools inside it have made."""
