"""Which network interface gloo uses. Left alone, it takes that of the machine's own name, which
Debian resolves to loopback."""

import ipaddress
import os
import socket
import sys

import psutil
import torch.distributed as dist

from trainloom.engine.distributed.ranks import RankInfo

VARIABLE = "GLOO_SOCKET_IFNAME"


def choose_interface(store: dist.Store, rank_info: RankInfo) -> None:
    """The one that reaches MASTER_ADDR, unless the user has named one."""
    master = os.environ["MASTER_ADDR"]
    store.set(f"master/{rank_info.rank}", address := _route(master)[1])
    if VARIABLE in os.environ or sys.platform == "win32":
        return
    # On rank 0's machine that name may be loopback too. The other machines know a better address.
    for rank in range(rank_info.size):
        if not ipaddress.ip_address(address).is_loopback:
            break
        address = store.get(f"master/{rank}").decode()
    own = _route(address)[0]
    for name, addresses in psutil.net_if_addrs().items():
        if any(x.address.partition("%")[0] == own for x in addresses):
            os.environ[VARIABLE] = name


def _route(host: str) -> tuple[str, str]:
    """The addresses of this end and of the other. Connecting a UDP socket sends nothing."""
    for family, kind, _, _, address in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
        with socket.socket(family, kind) as probe:
            if not probe.connect_ex(address):
                return probe.getsockname()[0].partition("%")[0], str(address[0])
    return "", "127.0.0.1"
