"""The flags of `serve`."""

import argparse

from chargehand.cli.flags import common, running


def serve(parser: argparse.ArgumentParser) -> None:
    common.team(parser)
    running.plan(parser)
    common.setting(parser)
    add = parser.add_argument
    add("--deps", metavar="MODULE:NAME", help="the clients and credentials that tools and workers get")
    common.engine(parser)
    add("--concurrency", metavar="N", type=int, default=8, help="runs at a time (default: 8)")
    add("--queue", metavar="N", type=int, default=100, help="runs that may wait for their turn (default: 100)")
    common.caps(parser)
    add = parser.add_argument_group("HTTP and A2A").add_argument
    add("--host", metavar="ADDRESS", help="default: 127.0.0.1")
    add("--port", metavar="N", type=int, help="default: 8000; 0 for any free one")
    add("--token-file", metavar="FILE", help="the bearer token (default: $CHARGEHAND_SERVE_TOKEN, or a new one)")
    add = parser.add_argument_group("MCP").add_argument
    add("--mcp", action="store_true", help="serve MCP on stdin and stdout, and open no port")
    add("--allow-answers", action="store_true", help="let the calling model answer requests that are meant for people")
