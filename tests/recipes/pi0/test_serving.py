"""`trainloom serve`, over real sockets on loopback."""

import subprocess
import urllib.request

import msgspec
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import trainloom
from benchmarks.common import peer_python, serving
from tests.robots import TOP, WRIST
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model
from trainloom.recipes.pi0.infer import only_robot
from trainloom.robot.observation import Observation, parse_observation
from trainloom.serve import limits
from trainloom.serve.openpi import read_observation

KEY = "open sesame"
IMAGE = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
STATE = np.array([1.0, 9, 22, 30])
GOOD = {"observation/state": STATE, "observation/top": IMAGE, "prompt": "wave"}


def packed(message):
    def array(x):
        return {
            b"__ndarray__": True,
            b"data": x.tobytes(),
            b"dtype": x.dtype.str,
            b"shape": x.shape,
        }

    return msgspec.msgpack.encode(message, enc_hook=array)


@pytest.fixture(scope="module")
def loaded(policy):
    return load_model(str(policy), {}, Reporter()).policy(Reporter())


@pytest.fixture(scope="module")
def address(policy):
    with serving(policy, key=KEY) as server:
        yield server.address


def first_chunk(policy):
    observation = Observation({TOP: IMAGE}, np.float32(STATE), "wave")
    actions = policy.denoise(observation, policy.noise(np.random.default_rng(0)))
    return np.float32(actions.clip(*only_robot(policy.recipe)[1].action_range.widened(0.05)))


def opened(address, key=KEY):
    headers = {"Authorization": f"Api-Key {key}"}
    return connect(f"ws://{address}", additional_headers=headers, proxy=None)


def test_the_server_answers_refuses_and_lives_on(address, loaded):
    assert address.startswith("127.0.0.1:")
    with pytest.raises(InvalidStatus, match="403"):
        opened(address, "guess").__enter__()
    with opened(address) as socket:
        assert msgspec.msgpack.decode(socket.recv())["cameras"] == [TOP, WRIST]
        socket.send(packed(GOOD))
        actions = msgspec.msgpack.decode(socket.recv())["actions"]
        bad_messages = {
            "one msgpack map": b"\xc1",
            "binary frame": "hello",
            "needs a prompt": packed(GOOD | {"prompt": 3}),
            "more than 200 tokens": packed(GOOD | {"prompt": "z " * 10**6}),
            "must have 4 values": packed(GOOD | {"observation/state": STATE[:3]}),
            "not finite": packed(GOOD | {"observation/state": STATE * np.inf}),
            "not an array of numbers": packed(GOOD | {"observation/state": STATE.astype(object)}),
            "one RGB image": packed(GOOD | {"observation/top": IMAGE[0]}),
            "floats from 0 to 1": packed(GOOD | {"observation/top": IMAGE * 1.0}),
            f"has no {WRIST}": packed(GOOD | {"wirst": IMAGE}),
        }
        for why, message in bad_messages.items():
            socket.send(message)
            assert why in socket.recv()
        socket.send(packed(GOOD))
        assert "prev_total_ms" in msgspec.msgpack.decode(socket.recv())["server_timing"]
        with pytest.raises(ConnectionClosed):  # noqa: PT012
            socket.send(bytes(limits.MAX_MESSAGE_BYTES + 1))
            socket.recv()
    expected = first_chunk(loaded)
    actual = np.frombuffer(actions[b"data"], actions[b"dtype"]).reshape(actions[b"shape"])
    assert actual == pytest.approx(expected, abs=1e-4)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://{address}/healthz").read() == b"OK\n"


def test_the_python_api_acts_alike(policy, loaded):
    expected = first_chunk(loaded)
    assert (trainloom.load(policy).act(GOOD) == expected).all()


def test_alohas_nested_keys_and_channels_first_read_the_same(loaded):
    aloha = {"state": STATE.tolist(), "images": {"top": IMAGE.transpose(2, 0, 1) / 255}}
    for message in (GOOD, aloha | {"prompt": "wave"}):
        images, state, _ = parse_observation(
            read_observation(packed(message)), only_robot(loaded.recipe)[1]
        )
        assert (images[TOP] == IMAGE).all()
        assert (state == STATE).all()


CLIENT = """
import sys, numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
client = WebsocketClientPolicy("127.0.0.1", int(sys.argv[1]), api_key=sys.argv[2])
assert client.get_server_metadata()["robot"] == "arm"
seen = {"state": np.arange(4) * 10.0, "images": {"top": np.zeros((3, 9, 9), np.uint8)}}
try:
    client.infer(seen)
except RuntimeError as error:
    print(error)
for _ in range(2):
    reply = client.infer(seen | {"prompt": "wave"})
print(reply["actions"].shape, sorted(reply["server_timing"]), sorted(reply["policy_timing"]))
"""


@pytest.mark.full
def test_the_real_openpi_client(address):
    command = [
        peer_python("openpi-client==0.1.2", "typing-extensions"),
        "-c",
        CLIENT,
        address.split(":")[1],
        KEY,
    ]
    stdout = subprocess.check_output(command, text=True, env={"no_proxy": "*"}, timeout=60)
    assert "needs a prompt" in stdout
    assert "(4, 4) ['infer_ms', 'prev_total_ms'] ['infer_ms']" in stdout
