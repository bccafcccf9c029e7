"""Functions on real Storm: under `pyshell run`, and on a cluster with a DRPC server in its own process."""

import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from pyshell import DRPCClient, DRPCError, jvm
from tests.support import wait_until
from tests.support.cluster import Cluster, pyshell, succeeded
from tests.support.local import run_local, start_local

pytestmark = pytest.mark.storm

HERE = Path(__file__).parent
FUNCTIONS = HERE / "topologies/functions.py"


@contextmanager
def locally(folder, tmp_path_factory):
    with (
        start_local(FUNCTIONS, folder, options=["-c", "drpc.port=0"]) as command,
        ThreadPoolExecutor() as pool,
    ):
        try:
            said = command.stderr.readline() + command.stderr.readline()
            serving = re.search(r"Serving echo, hold, nap, total over DRPC at (\S+)\.", said)
            assert serving, said
            pool.submit(command.communicate)
            (java,) = psutil.Process(command.pid).children()
            assert {each.laddr.ip for each in java.net_connections()} <= {"127.0.0.1", "::ffff:127.0.0.1"}
            yield serving[1]
        finally:
            command.terminate()


@contextmanager
def on_a_cluster(folder, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    daemons = cluster.daemons
    ports = {"drpc.port": daemons.door(), "drpc.invocations.port": daemons.port()}
    daemons.settings |= {"drpc.servers": ["localhost"], **ports}
    classes = [jvm.compile_java(HERE / "java"), daemons.conf_folder("drpc")]
    daemons.add("drpc", daemons.java_command("Server", jars=classes))
    try:
        cluster.start()
        with cluster.running(FUNCTIONS, folder, workers=2):
            yield f"127.0.0.1:{ports['drpc.port']}"
    finally:
        daemons.stop()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("held")


@pytest.fixture(scope="module", params=[locally, pytest.param(on_a_cluster, marks=pytest.mark.long)])
def address(request, folder, tmp_path_factory):
    with request.param(folder, tmp_path_factory) as address, DRPCClient(address, timeout=120) as client:
        for function, args in [("echo", ""), ("total", ""), ("nap", "0"), ("hold", "release")]:
            client.call(function, args)
        yield address


@pytest.fixture
def client(address):
    # Less than the message timeout, so that no failure here can be Storm's timeout.
    with DRPCClient(address, timeout=25) as client:
        yield client


def failure_of(client, *call, **options):
    with pytest.raises(DRPCError) as failure:
        client.call(*call, **options)
    return failure.value


def test_32_threads_make_5000_calls_through_two_stages_and_each_gets_its_own_answer(client):
    def total(n):
        return json.loads(client.call("total", json.dumps({"id": n, "items": list(range(n % 50))})))

    with ThreadPoolExecutor(32) as threads:
        answers = list(threads.map(total, range(5000)))
    assert answers == [{"id": n, "total": sum(range(n % 50))} for n in range(5000)]


@pytest.mark.parametrize(
    "text", ["", '风暴 😀 "q"\n\0end\n', "é" * (2**19 - 128)], ids=["empty", "odd", "largest"]
)
def test_any_text_comes_back_as_it_went(client, text):
    assert client.call("echo", text) == text


def test_an_early_stage_can_reply(client):
    assert client.call("total") == "early"


def test_an_async_bolt_answers_calls_of_mixed_lengths(client):
    naps = [str(n % 7 / 20) for n in range(32)]
    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(lambda nap: client.call("nap", nap), naps)) == naps


@pytest.mark.parametrize(
    "call", [("echo", "raise"), ("echo", "number"), ("total", "{"), ("total", "{}"), ("nap", "long")]
)
def test_an_exception_fails_its_call_at_once_and_the_next_is_answered(client, call):
    assert failure_of(client, *call).reason == "failed"
    assert client.call("echo", "next") == "next"


def test_a_late_answer_never_reaches_another_call(client):
    error = failure_of(client, "nap", "0.6", timeout=0.2)
    assert (error.reason, "no answer in 0.2 s" in str(error)) == ("timeout", True)
    assert client.call("nap", "0.7") == "0.7"


def test_an_unknown_function_does_not_hang(address, request):
    result = pyshell("call", "ehco", "--drpc", address, "--timeout", 3)
    # Only a local server knows which functions there are.
    hint = (
        "the topology has echo, hold" if "locally" in request.node.name else "Does a running topology declare"
    )
    assert (result.returncode, hint in result.stderr) == (1, True), result.stderr


def test_the_command_prints_the_result(address):
    assert succeeded(pyshell("call", "echo", "a b", env={"PYSHELL_DRPC": address})).stdout == "a b\n"


@pytest.mark.long
def test_storms_own_java_client_can_call(address):
    classpath = jvm.classpath([*jvm.storm_jars(), jvm.compile_java(HERE / "java")])
    result = pyshell("-cp", classpath, "Caller", *address.split(":"), "echo", "from Java", program=jvm.java())
    assert succeeded(result).stdout.splitlines()[-1] == "from Java"


def test_a_killed_bolt_fails_only_its_open_calls_or_answers_them_once_it_is_back(client, folder):
    for note in folder.iterdir():
        note.unlink()
    with ThreadPoolExecutor(8) as threads:
        held = [threads.submit(client.call, "hold", str(n)) for n in range(4)]
        wait_until(lambda: len(list(folder.iterdir())) == 4)
        others = [threads.submit(client.call, "nap", "1") for _ in range(4)]
        os.kill(int(next(folder.iterdir()).name.partition("-")[2]), signal.SIGKILL)
        for n, call in enumerate(held):
            assert (call.exception().reason if call.exception() else call.result()) in (
                "failed",
                f"released {n}",
            )
        assert [call.result() for call in others] == ["1"] * 4
    assert client.call("hold", "release") == "released release"


@pytest.mark.long
def test_a_port_that_is_taken_ends_the_run_with_the_way_out(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_local(FUNCTIONS, tmp_path, options=["-c", f"drpc.port={taken.getsockname()[1]}"])
    assert (result.returncode, "choose another with -c drpc.port" in result.stderr) == (1, True), (
        result.stderr
    )
