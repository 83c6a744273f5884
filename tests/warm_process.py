"""Runs the command and Python scripts in forks of one process that has imported the library, to save CPU.

Given `SOCKET`, this script is that process. Given `SOCKET chargehand|python ARGUMENT...`, it stands in for either
program: a fork gets its arguments, folder, environment and streams, and it exits with the fork's code.
"""

import marshal
import os
import signal
import socket
import sys

WARMED = (
    "chargehand.cli.main",
    "chargehand.cli.manage",
    "chargehand.cli.run",
    "chargehand.cli.show",
    "chargehand.models.openai_chat.client",
    "chargehand.process.pool",
    "chargehand.spec.yaml",
    "chargehand.team.loader",
    "chargehand.testing",
    "genai_prices.data",
    "jsonschema",
)


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rwb") as channel:
        link.connect(address)
        socket.send_fds(link, [b"."], [0, 1, 2])
        marshal.dump((arguments, os.getcwd(), dict(os.environ)), channel)
        channel.flush()
        pid = marshal.load(channel)
        signal.signal(signal.SIGTERM, lambda *_: os.kill(pid, signal.SIGTERM))
        return marshal.load(channel)


def warm_up():
    import gc
    from importlib import import_module

    gc.disable()
    for name in WARMED:
        import_module(name)
    gc.freeze()
    gc.enable()


def listen(address):
    """Returns only in a fork, with its arguments. The listener ends once its stdin and all its forks have."""
    import select
    from contextlib import suppress

    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as link:
                if os.fork() == 0:
                    return take(link)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    sys.exit()


def take(link):
    streams = socket.recv_fds(link, 1, 3)[1]
    with link.makefile("rwb") as channel:
        arguments, folder, environment = marshal.load(channel)
        if pid := os.fork():
            try:
                marshal.dump(pid, channel)
                channel.flush()
                marshal.dump(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), channel)
                channel.flush()
            finally:
                os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


def run(program, *arguments):
    import runpy

    from chargehand.cli.main import build_parser, main
    from chargehand.cli.output import Streams
    from chargehand.models import registry

    if os.environ.get("OLLAMA_FOR_LOCAL"):
        # Ollama's models count as small, so the stand-in server gets the prompts that the embedded model would.
        named = registry._model_named
        registry._model_named = lambda spec, overrides: named("ollama:local" if spec == "local" else spec, overrides)
    if program == "python":
        sys.argv = list(arguments)
        sys.path.insert(0, os.getcwd())
        runpy.run_path(arguments[0], run_name="__main__")
    elif os.environ.get("ONLY_PARSE"):
        build_parser(Streams()).parse_args(arguments)
    else:
        sys.argv = [program, *arguments]
        sys.exit(main())


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(ask(sys.argv[1], sys.argv[2:]))
    warm_up()
    run(*listen(sys.argv[1]))
