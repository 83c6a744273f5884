"""The `python` tool: runs a model's code in Monty, an interpreter with no way to reach the machine."""

from importlib.util import find_spec

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import count, seconds
from chargehand.contracts.messages import Passage
from chargehand.contracts.style import Style
from chargehand.contracts.tools import ToolContext, ToolError, ToolOutput
from chargehand.tools.definition import Builtin, Tool
from chargehand.workspace.paging import too_long

_MAX_PRINTED = 1_000_000
_GRACE = 30


def python(*, timeout: float | str = 10, max_memory: int = 256_000_000) -> Tool:
    """Lets a worker run Python with no files, network or environment. It needs the `sandbox` extra.

    Args:
        timeout: For one call: seconds, or text such as `30s`.
        max_memory: In bytes.
    """
    limit, memory = seconds("timeout", timeout), count("max_memory", max_memory, least=1_000_000)
    if find_spec("pydantic_monty") is None:
        raise ConfigError(
            'The python tool needs the "sandbox" extra. In the chargehand checkout, run `pip install ".[sandbox]"`.'
        )

    def run(context: ToolContext, code: str) -> ToolOutput:
        """Run Python and get what it prints, and its last expression. Each call starts afresh.

        There are no files, network, packages or `yield`. It has math, statistics, decimal, json, csv, re, datetime,
        collections and itertools.
        """
        text = _execute(code, limit, memory, context.style)
        if context.for_code and not text:
            return ToolOutput("")
        return ToolOutput(text or "(No output. Print the result.)", (Passage("python", text),) if text else ())

    # Its output comes from the model's own code, so it brings in no stranger's text.
    return Builtin(run, name="python", effect="read", trusted=True, timeout=2 * limit + _GRACE)


def _execute(code: str, limit: float, memory: int, style: Style) -> str:
    import pydantic_monty as monty

    printed, ending, finished, size = monty.CollectString(_MAX_PRINTED), "", False, style.page_chars
    limits: monty.ResourceLimits = {"max_feed_duration_secs": limit, "max_memory": memory}
    try:
        with (
            monty.Monty(max_processes=1, request_timeout=limit + _GRACE / 3) as pool,
            pool.checkout(limits=limits, os_policy={"sleep": "zero"}) as session,
        ):
            value = session.feed_run(code, print_callback=printed)
            if value is not None:
                # A small value can have a vast repr, so that too is made under the limits.
                ending = session.feed_run('f"{value!r}"', inputs={"value": value}, print_callback=printed)
        finished = True
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        ending = error.display()
    except monty.MontyCrashedError as error:
        ending = f"Stopped after {limit:g} seconds." if error.timed_out else "The code crashed the interpreter."
    except monty.MontyError as error:
        ending = str(error)
    text = "\n".join(filter(None, (printed.output.rstrip("\n"), ending)))
    if style.whole_results and (not finished or len(text) > size):
        raise too_long("The result", style) if finished else ToolError(ending)
    if len(text) <= size:
        return text
    # An error or a result comes last.
    return f"{text[: size // 2]}\n... ({len(text) - size:,} characters left out) ...\n{text[-(size // 2) :]}"
