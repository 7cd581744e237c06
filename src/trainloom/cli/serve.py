"""`trainloom serve`."""

from argparse import Namespace
from urllib.parse import quote

from trainloom.cli.arguments import (
    HARDWARE_SETTINGS,
    MODEL_HELP,
    Parser,
    between,
)
from trainloom.cli.command import Command, Context
from trainloom.engine.reporter import aligned
from trainloom.errors import import_optional
from trainloom.terminal import print_result

PACKAGES = ("fastapi", "uvicorn", "websockets", "python-multipart")
URLS = {
    "transcribe": "http://{}/v1/audio/transcriptions",
    "speak": "http://{}/v1/audio/speech",
    "fill": "http://{}/v1/fill-mask",
    "act": "ws://{}/{}",
}


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    add("--host", metavar="ADDRESS", default="127.0.0.1", help="to listen on [127.0.0.1]")
    add("--port", metavar="N", type=between(0, 65_535), default=8000, help="[8000]")
    add("--robot", metavar="TYPE", help="for a policy that has learnt several")
    parser.add_recipe()
    parser.add_seed()
    parser.add_json()
    parser.add_command_settings(HARDWARE_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    for package in PACKAGES:
        import_optional(package.replace("-", "_"), "Serving", " ".join(PACKAGES))
    from trainloom.serve import openpi, routes, server
    from trainloom.serve.models import Models

    models = Models(args.models, args.flags, args.robot, context.terminal)

    def print_urls(address: str) -> None:
        urls = {
            name: URLS[task].format(address, quote(name)) for name, task in models.tasks.items()
        }
        text = f"{aligned(urls)}\nTry it at http://{address}"
        print_result(args.json, {"address": address, "models": urls}, text)

    routers = routes.routes(models), openpi.routes(models, args.seed)
    server.serve(routers, args.host, args.port, context.terminal, print_urls)


COMMAND = Command(
    "Serve models to a browser, to OpenAI's clients and to robots.", add_arguments, run
)
