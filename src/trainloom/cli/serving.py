"""`trainloom serve`."""

from argparse import Namespace
from urllib.parse import quote

from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import aligned
from trainloom.errors import import_optional
from trainloom.terminal import Terminal, print_result

PACKAGES = ("fastapi", "uvicorn", "websockets", "python-multipart")
PLACES = {
    "transcribe": "http://{}/v1/audio/transcriptions",
    "speak": "http://{}/v1/audio/speech",
    "fill": "http://{}/v1/fill-mask",
    "act": "ws://{}/{}",
}


def serve(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    for package in PACKAGES:
        import_optional(package.replace("-", "_"), "Serving", " ".join(PACKAGES))
    from trainloom.serve import openpi, routes, server
    from trainloom.serve.models import Models

    models = Models(args.models, args.flags, args.robot, terminal)

    def ready(address: str) -> None:
        where = {
            name: PLACES[task].format(address, quote(name))
            for task, able in models.by_task.items()
            for name in able
        }
        said = f"{aligned(where)}\nTry it at http://{address}"
        print_result(args.json, {"address": address, "models": where}, said)

    routers = routes.routes(models), openpi.routes(models, args.seed)
    server.serve(routers, args.host, args.port, terminal, ready)
