"""Finding the other ranks, under `--processes`, torchrun or Slurm."""

import datetime
import os
import sys
import time
import uuid

import torch.distributed as dist

from trainloom.engine.distributed.ranks import RankInfo
from trainloom.errors import ProcessFailure, TrainloomError, abridge


def rendezvous(rank_info: RankInfo, timeout: float) -> dist.Store:
    """A store that all ranks of this attempt share."""
    if "MASTER_ADDR" not in os.environ:
        raise TrainloomError(
            "RANK is set but MASTER_ADDR is not. Name the machine of rank 0 in it."
        )
    host, port = os.environ["MASTER_ADDR"], int(os.environ.get("MASTER_PORT", 29500))
    is_server = rank_info.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    listener = os.environ.get("TRAINLOOM_STORE_FD")  # a loopback socket, from `--processes`
    try:
        store = dist.TCPStore(
            host,
            port,
            is_master=is_server,
            timeout=datetime.timedelta(seconds=timeout),
            wait_for_workers=False,
            use_libuv=sys.platform != "win32",  # PyTorch for Windows is built without it
            master_listen_fd=int(listener) if listener else None,
        )
        session = (
            _open_session(store, rank_info.size, timeout)
            if rank_info.rank == 0
            else _join_session(store, rank_info)
        )
    except dist.DistError as error:
        cause = str(error).splitlines()[0]
        raise ProcessFailure(
            f"Rank {rank_info.rank} cannot meet rank 0 at {host}:{port}: {cause}\n"
            "Check MASTER_ADDR and MASTER_PORT, and that every rank has started."
        ) from None
    return dist.PrefixStore(session, store)


# torchrun keeps one store across restarts, so it may hold the addresses of dead ranks. Rank 0
# therefore picks a random prefix, and sends it to each rank under that rank's random token.


def _join_session(store: dist.Store, rank_info: RankInfo) -> str:
    token = uuid.uuid4().hex
    store.set(f"trainloom/hello/{rank_info.rank}", token)
    session = store.get(f"trainloom/reply/{token}").decode()
    store.set(f"{session}/here/{rank_info.rank}", "")
    return session


def _open_session(store: dist.Store, size: int, timeout: float) -> str:
    session, missing = f"trainloom/{uuid.uuid4().hex}", list(range(1, size))
    deadline = time.monotonic() + timeout
    while missing := [rank for rank in missing if not store.check([f"{session}/here/{rank}"])]:
        if time.monotonic() > deadline:
            raise ProcessFailure(
                f"Rank {abridge(map(str, missing))} never started. See its own output."
            )
        for key in (f"trainloom/hello/{rank}" for rank in missing):
            if store.check([key]):
                store.set(f"trainloom/reply/{store.get(key).decode()}", session)
        time.sleep(0.01)
    return session
