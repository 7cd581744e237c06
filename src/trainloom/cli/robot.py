"""The commands for robots: record, rollout and serve."""

import threading
from argparse import Namespace
from typing import TYPE_CHECKING

from trainloom import recipes
from trainloom.cli.terminal import Terminal, print_findings, print_result
from trainloom.engine.stop import Stop
from trainloom.errors import TrainloomError, counted, optional

if TYPE_CHECKING:
    import numpy as np

    from trainloom.robot.observation import Observation


def record(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.robot import recording, simulators

    simulator = simulators.open_simulator(args.env)
    frames = recording.record(simulator, args.out, args.episodes, args.seed, terminal)
    said = f"{counted(args.episodes, 'episode')}, {frames:,} frames in all, are in {args.out}"
    print_result(args.json, {"path": str(args.out), "frames": frames}, said)


def rollout(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.robot import simulators

    simulator = simulators.open_simulator(args.env) if args.env else None
    loaded = recipes.load_model(args.model, args.flags, terminal, ["pi0"])
    policy = recipes.part("pi0", "infer").Policy
    if not simulator:
        robots = getattr(loaded[0], "robots", {})
        known = [name for name in robots if name in simulators.NAMES]
        if not known:
            raise TrainloomError(
                f"No simulator has the robot of {args.model}. "
                "Score it with `trainloom eval`, or drive the real one with `trainloom serve`."
            )
        simulator = simulators.simulator_for(known[0], robots[known[0]].tasks)
    given = args.episodes, terminal, args.seed, args.shuffle, args.video
    judge = recipes.part("pi0", "rollout").rollout
    print_findings(args.json, judge(policy(*loaded, simulator.robot), simulator, *given))


def serve(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    for module in ("fastapi", "uvicorn", "websockets"):
        optional(module, "Serving")
    import numpy as np

    from trainloom.serve import openpi, server

    loaded = recipes.load_model(args.model, args.flags, terminal, ["pi0"])
    policy = recipes.part("pi0", "infer").Policy(*loaded, args.robot)
    rng, turn = np.random.default_rng(args.seed), threading.Lock()

    def act(observation: "Observation") -> "np.ndarray":
        with turn:
            return np.asarray(policy.act(observation, policy.noise(rng)))

    def ready(address: str) -> None:
        said = f"Serving the policy for {policy.name} at ws://{address}"
        print_result(args.json, {"address": address}, said)

    routes = openpi.routes(policy.name, policy.robot, act)
    server.serve(routes, args.host, args.port, terminal, ready)
