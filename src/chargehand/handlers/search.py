"""Handles a `CallTool` of `web_search` that a model's provider carries out, and shows the results that are allowed."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import ModelError, Passage, Usage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import ToolContext, ToolError, ToolOutput
from chargehand.handlers.tool import ToolRun
from chargehand.models.search import search_client
from chargehand.models.search.api import Findings
from chargehand.tools import Tool
from chargehand.tools.web.http import HostUnavailable
from chargehand.tools.web.results import MAX_TITLE, ResultFilter
from chargehand.tools.web.toolset import Fetch, ProviderSearch
from chargehand.workspace.access import describe_scope
from chargehand.workspace.hosts import parse_pattern
from chargehand.workspace.paging import labelled

SUMMARY_MARK = " (search summary)"
"""Follows the URL in the source of a passage that the searching model wrote, and that is not the page's own words."""
_MOST_EXCERPTS = 3


class SearchRun(ToolRun):
    """One search, and what it has cost."""

    def __init__(self, run_ctx: RunContext, command: CallTool) -> None:
        super().__init__(run_ctx, command)
        assert isinstance(self.tool, ProviderSearch)
        self._hosts = self.tool.hosts or _fetch_hosts(self.member.tools.values())
        self._usage: Usage | None = Usage(usd=0.0)
        self._failure: ModelError | None = None

    async def invoke(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        run_ctx, command, query = self.run_ctx, self.command, arguments["query"]
        client = search_client(run_ctx.compiled.models[command.billed_model])
        assert client is not None
        patterns = list(map(parse_pattern, self._hosts))
        allowed = ResultFilter(patterns, context.scope)
        domains = allowed.domains()
        limits = [f"Allowed: {', '.join(self._hosts)}."] if self._hosts and "*" not in self._hosts else []
        limits += [describe_scope(context.scope)] if context.scope else []
        if domains == []:
            raise ToolError(" ".join(["No public web site is allowed, so there is nothing to search.", *limits]))
        run_ctx.report(e.Heartbeat(command.job.task, command.call))
        try:
            found, usage = await client.search(run_ctx.values.redact(query), domains or ())
        except ModelError as error:
            self._failure = error
            raise
        self._usage = usage
        if found.error:
            raise HostUnavailable(str(found.error))
        if passages := _passages(found, allowed.admits, context.style):
            # A bare URL can be fetched, but is no evidence.
            text = "\n\n".join(labelled(each).text.rstrip() for each in passages)
            return ToolOutput(text, tuple(each for each in passages if each.text))
        return ToolOutput(" ".join(["No results.", *limits]))

    async def run(self) -> e.CallEvent:
        """The tool's event with the search's cost or, if the request failed, the failure for the core to act on."""
        event = await super().run()
        if (error := self._failure) is not None:
            # For a tool, "timeout" is the attempt's deadline.
            failure = Failure(
                "silent" if error.kind == "timeout" else error.kind, self.run_ctx.values.redact(str(error))
            )
            return e.CallFailed(event.task, event.call, failure, error.billed, error.retry_after)
        return replace(event, usage=self._usage) if isinstance(event, e.ToolReturned) else event


def _fetch_hosts(tools: Iterable[Tool]) -> tuple[str, ...]:
    return tuple(host for each in tools if isinstance(each, Fetch) for host in each.hosts)


def _passages(found: Findings, admits: Callable[[str], bool], style: Style) -> tuple[Passage, ...]:
    """Each page's own words, and then its summary. A summary that also rests on a page not admitted is left out."""
    pages = {url: page for url, page in found.pages.items() if admits(url)}
    said: dict[str, dict[str, None]] = {}
    for summary in found.summaries:
        if all(url in pages for url in summary.urls):
            for url in summary.urls:
                said.setdefault(url, {})[summary.text] = None
    passages, longest = [], style.web_snippet_chars
    for url, page in list(pages.items())[: style.web_results]:
        excerpts = (_line(each, longest) for each in page.excerpts[:_MOST_EXCERPTS])
        lines = filter(None, (_line(page.title, MAX_TITLE), *excerpts))
        passages.append(Passage(url, "\n".join(lines)))
        if url in said:
            passages.append(Passage(url + SUMMARY_MARK, _line(" ".join(said[url]), 2 * longest)))
    return tuple(passages)


def _line(text: str, longest: int) -> str:
    return " ".join(text.split())[:longest]
