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
    "classify": "http://{}/v1/classify",
    "tag": "http://{}/v1/tag",
    "embed": "http://{}/v1/embeddings",
    "act": "ws://{}/{}",
}


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    add("--host", metavar="ADDRESS", default="127.0.0.1", help="to listen on [127.0.0.1]")
    add("--port", metavar="N", type=between(0, 65_535), default=8000, help="[8000]")
    add("--wyoming-port", metavar="N", type=between(0, 65_535), help="for Home Assistant")
    add("--wyoming-language", metavar="CODE", default="en", help="to list the models under [en]")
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
    from trainloom.serve.wyoming import Wyoming

    models = Models(args.models, args.flags, args.robot, context.terminal)
    listener, wyoming = server.listen(args.host, args.port, "--port"), None
    address = server.address_of(listener)
    urls = {name: URLS[task].format(address, quote(name)) for name, task in models.tasks.items()}
    record, text = {"address": address, "models": urls}, aligned(urls)
    if args.wyoming_port is not None:
        handler = Wyoming(models, args.wyoming_language)
        wyoming = handler, server.listen(args.host, args.wyoming_port, "--wyoming-port")
        record["wyoming"] = f"tcp://{server.address_of(wyoming[1])}"
        text += f"\nWyoming is at {record['wyoming']}"
    text += f"\nTry it at http://{address}"
    routers = routes.routes(models), openpi.routes(models, args.seed)
    server.serve(
        routers, listener, wyoming, context.terminal, lambda: print_result(args.json, record, text)
    )


COMMAND = Command(
    "Serve models to a browser, OpenAI's clients, Home Assistant and robots.", add_arguments, run
)
