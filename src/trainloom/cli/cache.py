"""`trainloom cache`."""

from argparse import Namespace
from datetime import datetime

from rich.filesize import decimal

from trainloom.cli.arguments import Parser
from trainloom.cli.command import Command, Context
from trainloom.storage.inventory import Inventory
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--clean", action="store_true", help="delete all that no running command uses"
    )
    parser.add_json()


def run(args: Namespace, context: Context) -> None:
    inventory = Inventory()
    freed = inventory.clean() if args.clean else 0
    rows, lines = [], [f"Freed {decimal(freed)}."] if args.clean else []
    lines.append(f"{inventory.folder} holds {decimal(inventory.bytes)}.")
    for item in inventory.items():
        last_use = datetime.fromtimestamp(item.last_use).astimezone()
        rows.append(item._asdict() | {"last_use": last_use.isoformat(timespec="seconds")})
        when = "in use" if item.in_use else f"{last_use:%Y-%m-%d %H:%M}"
        lines.append(f"{decimal(item.bytes):>9}  {when:<16}  {item.data}")
    record = {"folder": str(inventory.folder), "bytes": inventory.bytes, "freed": freed}
    print_result(args.json, record | {"data": rows}, "\n".join(lines))


COMMAND = Command(
    "Show the prepared data: its size and last use. --clean frees it.",
    add_arguments,
    run,
    needs_torch=False,
)
