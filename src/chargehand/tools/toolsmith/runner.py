"""The program that runs inside the sandbox: loads a made tool, and then tests it or calls it.

It imports only the standard library. It talks to its parent in JSON messages, each behind its length. The parent sends
a job, and then the results of the calls that this program asks for, until this program reports how the job ended.
"""

import ast
import base64
import builtins
import datetime
import functools
import gc
import inspect
import json
import linecache
import os
import random
import resource
import sys
import threading
import time
import traceback
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

CODE, TESTS = "<code>", "<tests>"
MAX_READINGS = 10_000
MAX_PRINTED = 4000
_PRINTED = "/tmp/.printed"
_JSON_TYPES: dict[Any, tuple[type, ...]] = {
    **{kind: (kind,) for kind in (str, int, bool, list, dict)},
    float: (int, float),
}


class ToolError(Exception):
    """Another tool failed, or the call to it was refused. The code may also raise it to refuse its arguments."""


class Rejected(Exception):
    """The job can't be done as it was asked for. The message is for the model."""


class Channel:
    """The link to the parent, and the record of what a second run of the code would not get again by itself."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        printed = os.open(_PRINTED, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(printed, 1)
        os.dup2(printed, 2)
        self._lock = threading.Lock()
        self._readings: list[Any] = []
        self._recorded: deque[Any] = deque()

    def receive(self) -> Any:
        message = json.loads(self._input.read(int.from_bytes(self._input.read(4))))
        self._readings, self._recorded = [], deque(message["readings"])
        return message

    def send(self, message: dict[str, Any]) -> None:
        body = to_json(message).encode(errors="replace")
        self._output.write(len(body).to_bytes(4) + body)
        self._output.flush()

    def exchange(self, calls: list[tuple[str, Any]]) -> list[dict[str, Any]]:
        with self._lock:
            self.send({"type": "Request", "calls": calls, "readings": self._readings})
            return list(self.receive()["results"])

    def reading(self, read: Callable[[], Any]) -> Any:
        """What `read` gives or, while the code is catching up with its record, what it gave at this point."""
        value = read()
        if self._recorded and type(self._recorded[0]) is type(value):
            value = self._recorded.popleft()
        if len(self._readings) < MAX_READINGS:
            self._readings.append(value)
        return value


def record_clock_and_entropy(channel: Channel) -> None:
    """Makes `time`, `datetime`, `random`, `secrets` and `uuid` give the same values when the code is run again."""
    clock, entropy = time.time_ns, os.urandom

    def urandom(size: int) -> bytes:
        if size > 256:
            return random.Random(urandom(32)).randbytes(size)
        return base64.b64decode(channel.reading(lambda: base64.b64encode(entropy(size)).decode()))

    def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return cls.fromtimestamp(time.time(), tz)

    # The built-in classes refuse new attributes, and a subclass in their place would break `pickle` and `type(...)`.
    [date_methods], [datetime_methods] = (gc.get_referents(vars(each)) for each in (datetime.date, datetime.datetime))
    date_methods["today"] = classmethod(lambda cls: cls.fromtimestamp(time.time()))
    datetime_methods["now"] = classmethod(now)
    datetime_methods["utcnow"] = classmethod(lambda cls: now(cls, datetime.UTC).replace(tzinfo=None))
    vars(time).update(time_ns=lambda: channel.reading(clock), time=lambda: channel.reading(clock) / 1e9)
    localtime, gmtime, ctime, strftime = time.localtime, time.gmtime, time.ctime, time.strftime
    vars(time).update(
        localtime=lambda at=None: localtime(time.time() if at is None else at),
        gmtime=lambda at=None: gmtime(time.time() if at is None else at),
        ctime=lambda at=None: ctime(time.time() if at is None else at),
        strftime=lambda form, at=None: strftime(form, at or time.localtime()),
    )
    vars(os)["urandom"] = vars(random)["_urandom"] = urandom
    random.seed(urandom(16))


class Tools:
    """The task's other tools, as the functions that a made tool is given."""

    def __init__(self, channel: Channel, parameters: dict[str, list[str]], namespace: dict[str, Any]) -> None:
        self._channel, self._parameters, self._namespace = channel, parameters, namespace
        self._functions = {
            name: functools.partial(self._call_by_name, name)
            for name in parameters
            if name.isidentifier() and not hasattr(builtins, name)
        }
        self.loaded = False
        namespace.update(self._functions, use_tool=self.use_tool, use_tools=self.use_tools, ToolError=ToolError)

    def use_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> Any:
        return self.use_tools([(name, arguments)])[0]

    def use_tools(self, calls: Iterable[tuple[str, Mapping[str, Any] | None]]) -> list[Any]:
        """Makes calls side by side. If any fails, the first error is raised once all have ended."""
        if not self.loaded:
            raise RuntimeError("Call other tools inside the function, and not while the code is loaded.")
        asked = [(str(name), dict(arguments or {})) for name, arguments in calls]
        real = [each for each in asked if self._stand_in(each[0]) is None]
        results = deque(self._channel.exchange(real) if real else ())
        values = []
        for name, arguments in asked:
            if (stand_in := self._stand_in(name)) is not None:
                values.append(stand_in(**arguments))
            elif "error" in (result := results.popleft()):
                raise ToolError(f"{name}: {result['error']}")
            else:
                values.append(result["value"])
        return values

    def _stand_in(self, name: str) -> Any:
        found = self._namespace.get(name)
        return found if inspect.isfunction(found) and found.__code__.co_filename == TESTS else None

    def _call_by_name(self, name: str, /, *values: Any, **arguments: Any) -> Any:
        if len(values) > len(names := self._parameters[name]) or arguments.keys() & names[: len(values)]:
            raise TypeError(f"{name} takes these arguments, each once: {', '.join(names)}")
        return self.use_tool(name, dict(zip(names, values, strict=False)) | arguments)


class Asserts(ast.NodeTransformer):
    """Rewrites tests so that each assert reports that it ran, whether it held, and what it compared."""

    def __init__(self) -> None:
        self.written = self.ran = 0
        self.failed = 0
        """The line of the first assert that did not hold, even if the tests caught its error."""
        self.compared: list[Any] = []

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        test = node.test
        # Neither `assert True` nor `assert (a, "why")` can fail.
        counts = not isinstance(test, ast.Tuple) and any(isinstance(each, ast.Name) for each in ast.walk(test))
        self.written += counts
        if compares := isinstance(test, ast.Compare):
            test.left = ast.Call(ast.Name("__compared__", ast.Load()), [test.left], [])
        facts = map(ast.Constant, (node.lineno, counts, compares))
        node.test = ast.Call(ast.Name("__checked__", ast.Load()), [test, *facts], [])
        return ast.fix_missing_locations(node)

    def keep(self, value: Any) -> Any:
        self.compared = [value]
        return value

    def check(self, value: Any, line: int, counts: bool, compares: bool) -> bool:
        self.ran += counts
        if not (held := bool(value)):
            self.failed = self.failed or line
        if held or not compares:
            self.compared = []
        return held


def parse(source: str, filename: str) -> ast.Module:
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return ast.parse(source, filename)


def load(job: dict[str, Any], module: types.ModuleType) -> Any:
    """The tool's function."""
    exec(compile(parse(job["code"], CODE), CODE, "exec"), vars(module))
    function = vars(module).get(job["name"])
    if not inspect.isfunction(inspect.unwrap(function) if callable(function) else None):
        raise Rejected(f"the code must define the function `{job['name']}`, with `def {job['name']}(...)`.")
    return function


def test(job: dict[str, Any], module: types.ModuleType, function: Any) -> dict[str, Any]:
    """Runs the tests, and returns what the library keeps about the function."""
    name, namespace, asserts, calls = job["name"], vars(module), Asserts(), 0
    signature = inspect.signature(function)
    if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in signature.parameters.values()):
        raise Rejected("every parameter must be one that can be given by name. Take a list in place of *args.")
    tree = asserts.visit(parse(job["tests"], TESTS))
    if not asserts.written:
        raise Rejected(f"the tests have no `assert` that checks anything. Write `assert {name}(...) == ...`.")
    tools, seen = tools_named(job, namespace), dict[str, set[str]]()

    @functools.wraps(function)
    def counted(*values: Any, **arguments: Any) -> Any:
        nonlocal calls
        calls += 1
        given = {key: type_of(each) for key, each in signature.bind(*values, **arguments).arguments.items()}
        result = function(*values, **arguments)
        for key, kind in (*given.items(), ("return", type_of(result))):
            seen.setdefault(key, set()).add(kind)
        return result

    namespace.update({name: counted}, __name__="__main__", __checked__=asserts.check, __compared__=asserts.keep)
    if name not in sys.stdlib_module_names:
        sys.modules[name] = module
    try:
        exec(compile(tree, TESTS, "exec"), namespace)
        # As under pytest, a function named test... is run without being called.
        mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        for node in tree.body:
            defines = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            if defines and node.name.startswith("test") and node.name not in mentioned:
                finished(namespace[node.name]())
    except AssertionError as error:
        for value in asserts.compared:
            error.add_note(f"The left side was {repr(value)[:500]}")
        raise
    if asserts.failed:
        raise Rejected(f"the assert on line {asserts.failed} of the tests failed, and the tests caught its error.")
    if not calls:
        raise Rejected(f"the tests never called the function `{name}` of the code.")
    if not asserts.ran:
        raise Rejected("none of the tests' asserts was run.")
    return {"signature": with_types(signature, seen), "calls": tools}


def type_of(value: Any) -> str:
    """The type of JSON data, or "" for anything else. It has none of the data, which may be a stranger's text."""
    if type(value) in (list, tuple):
        kinds = {type_of(each) for each in value[:20] if each is not value}
        return f"list[{kinds.pop()}]" if len(kinds) == 1 and "" not in kinds else "list"
    return "None" if value is None else type(value).__name__ if type(value) in _JSON_TYPES else ""


class Written(str):
    """An annotation that a signature shows as it is."""

    __repr__ = str.__str__


def with_types(signature: inspect.Signature, seen: dict[str, set[str]]) -> str:
    """The signature, with the types that the tests gave and got wherever the code names none."""

    def annotation(key: str, own: Any) -> Any:
        kinds = seen.get(key, {""})
        if own is not signature.empty or "" in kinds:
            return own
        return Written(" | ".join(sorted(each for each in kinds if not any(f"{each}[" in other for other in kinds))))

    parameters = [
        each if each.kind is each.VAR_KEYWORD else each.replace(annotation=annotation(name, each.annotation))
        for name, each in signature.parameters.items()
    ]
    return str(inspect.Signature(parameters, return_annotation=annotation("return", signature.return_annotation)))


def tools_named(job: dict[str, Any], namespace: dict[str, Any]) -> list[str]:
    """The task's tools that the code has as a name or as text, and does not define itself."""
    nodes = list(ast.walk(ast.parse(job["code"])))
    words = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    words = {word for word in words if isinstance(namespace.get(word), functools.partial)}
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    by_text = any(isinstance(node, ast.Name) and node.id in ("use_tool", "use_tools") for node in nodes)
    return sorted(job["tools"].keys() & (words | texts if by_text else words))


def call(job: dict[str, Any], function: Any) -> Any:
    signature, arguments = inspect.signature(function), job["arguments"]
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise Rejected(f"{error}. The tool is {job['name']}{signature}.") from None
    for name, value in arguments.items():
        hint = signature.parameters[name].annotation if name in signature.parameters else None
        kind = getattr(hint, "__origin__", hint)
        if isinstance(kind, type) and value is not None and type(value) not in _JSON_TYPES.get(kind, (type(value),)):
            raise Rejected(f"{name} must be of type {kind.__name__}. The tool is {job['name']}{signature}.")
        if kind is float and value is not None:
            arguments[name] = float(value)
    return finished(function(**arguments))


def finished(value: Any) -> Any:
    """The value, or the result of a coroutine or the items of a generator."""
    if inspect.iscoroutine(value):
        import asyncio

        return asyncio.run(value)
    return list(value) if inspect.isgenerator(value) else value


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, set | frozenset):
        return sorted(value, key=to_json)
    if type(value).__name__ in ("Decimal", "Fraction", "UUID", "PosixPath", "timedelta"):
        return str(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"a {type(value).__name__} is not JSON data. Use text, numbers, lists and dicts")


def describe(error: BaseException) -> str:
    """A traceback with only the lines that the model wrote."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in (CODE, TESTS)]
    lines = [f"{each.filename} line {each.lineno}: {each.line}\n" for each in frames[-5:]]
    if isinstance(error, ModuleNotFoundError):
        error.add_note("Only the standard library can be imported.")
    return "".join([*lines, *traceback.format_exception_only(error)]).strip()[-MAX_PRINTED:]


def printed() -> str:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None and not stream.closed:
            stream.flush()
    with open(_PRINTED, "rb") as file:
        file.seek(max(0, os.path.getsize(_PRINTED) - MAX_PRINTED))
        return file.read().decode(errors="replace").strip()


def main() -> None:
    channel = Channel()
    job = channel.receive()
    limits = {resource.RLIMIT_DATA: job["max_memory"], resource.RLIMIT_CPU: int(job["seconds"]) + 2}
    for limit, most in limits.items():
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
    record_clock_and_entropy(channel)
    module = sys.modules["tool"] = types.ModuleType("tool")
    tools = Tools(channel, job["tools"], vars(module))
    try:
        function = load(job, module)
        tools.loaded = True
        value = call(job, function) if job["tests"] is None else test(job, module, function)
        channel.send({"type": "Returned", "value": value, "printed": printed()})
    except Rejected as error:
        channel.send({"type": "Raised", "message": str(error), "rejected": True})
    except BaseException as error:
        refused = isinstance(error, ToolError)
        channel.send({"type": "Raised", "message": describe(error), "printed": printed(), "refused": refused})
    os._exit(0)


if __name__ == "__main__":
    main()
