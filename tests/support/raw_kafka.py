"""Writes a record that no client would: its header's name is not UTF-8. All sizes must be under 64 bytes."""

import socket
import struct
import time


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def _sized(data):
    return bytes([2 * len(data)]) + data  # A zigzag varint.


def produce_with_bad_header(servers, topic, value):
    no_key, one_header, millis = b"\x01", b"\x02", int(time.time() * 1000)
    record = _sized(bytes(3) + no_key + _sized(value) + one_header + _sized(b"\xff") + _sized(b""))
    checked = struct.pack(">hiqqqhii", 0, 0, millis, millis, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, 9 + len(checked), -1, 2, _crc32c(checked)) + checked
    # Produce, version 7, with acks from all, for partition 0.
    request = struct.pack(">hhihhhiih", 0, 7, 1, -1, -1, -1, 30_000, 1, len(topic)) + topic.encode()
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = servers.split(":")
    with socket.create_connection((host, int(port))) as broker, broker.makefile("rb") as replies:
        broker.sendall(struct.pack(">i", len(request)) + request)
        reply = replies.read(struct.unpack(">i", replies.read(4))[0])
    assert struct.unpack_from(">h", reply, 18 + len(topic)) == (0,), "the broker refused the record"
