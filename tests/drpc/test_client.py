"""The client against servers that are absent, stop, or are something else."""

import os
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager

import pytest

from pyshell import DRPCClient, DRPCError, UsageError


@pytest.fixture
def absent():
    """An address that is ours, and where nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def result_frame(text):
    body = b"\x80\x01\0\x02\0\0\0\x07execute\0\0\0\0\x0b\0\0" + struct.pack("!i", len(text)) + text + b"\0"
    return struct.pack("!i", len(body)) + body


@contextmanager
def serving(answer):
    """Gives an address, and the server's end of each connection. `answer` gets the connection's number."""
    connections = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(self.request)
            number = len(connections)
            while self.request.recv(4096) and (data := answer(number)):
                self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", connections
        server.shutdown()


def numbered(number):
    return result_frame(b"%d" % number)


def test_no_server_is_an_error_that_names_each_address(absent):
    with pytest.raises(DRPCError, match=rf"{absent} \(connection refused\) or {absent}") as failure:
        DRPCClient(f"{absent}, {absent}").call("f")
    assert failure.value.reason == "unreachable"


def test_the_next_server_is_used_and_its_connection_kept_until_it_is_closed(absent):
    with serving(numbered) as (address, connections), DRPCClient(f"{absent},{address}") as client:
        assert [client.call("f"), client.call("f")] == ["1", "1"]
        connections[0].shutdown(socket.SHUT_RDWR)
        assert client.call("f") == "2"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_opens_a_connection_of_its_own():
    with serving(numbered) as (address, _), DRPCClient(address) as client:
        client.call("f")
        if not (child := os.fork()):
            try:
                os._exit(int(client.call("f")))
            finally:
                os._exit(99)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        assert client.call("f") == "1"


@pytest.mark.parametrize("answer", [b"", b"\0\0\0\x08not ours"], ids=["hangs up", "another service"])
def test_a_call_that_loses_its_server_is_not_sent_again(answer):
    with serving(lambda _: answer) as (address, connections), pytest.raises(DRPCError) as failure:
        DRPCClient(address).call("f")
    assert (failure.value.reason, len(connections)) == ("lost", 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda at: DRPCClient(at).call("f", {"a": 1}), "arguments as text"),
        (lambda at: DRPCClient(at).call("f", "\udcff"), "UTF-8"),
        (lambda at: DRPCClient(at).call("f", "x" * 2**20), "drpc.max_buffer_size"),
        (lambda at: DRPCClient(at).call("f", timeout=0), "above 0"),
        (lambda at: DRPCClient(f"http://{at}"), "not a DRPC address"),
        (lambda at: DRPCClient(""), "not a DRPC address"),
        (lambda at: DRPCClient([at]), "as text"),
    ],
)
def test_a_mistake_is_refused_before_any_connection(absent, mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(absent)
