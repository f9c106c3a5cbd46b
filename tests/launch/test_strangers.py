"""Strangers at each listener of a starting job. The test finds the listeners among the descriptors of the PEs that it
started, and connects to no other socket."""

import contextlib
import os
import random
import resource
import socket
import struct
import subprocess
from pathlib import Path

from jobs import DEFAULTS, PE, SIMULATED, JobTest, first_on, parse_reports
from support import main

IDLE_CONNECTIONS = 500
LISTENING_UNIX, LISTENING_TCP, LOOPBACK = "00010000", "0A", "0100007F"
UNTIL_GATE = "until [ -e gate ]; do sleep 0.05; done"


def listeners_of(pid):
    """The family and address of each socket on which that process listens."""
    inodes = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            inodes.add(os.readlink(link).removeprefix("socket:[").removesuffix("]"))
    unix, tcp = (
        [line.split() for line in Path(f"/proc/{pid}/net/{name}").read_text(errors="replace").splitlines()[1:]]
        for name in ("unix", "tcp")
    )
    listeners = [(socket.AF_UNIX, "\0" + row[7][1:]) for row in unix if row[6] in inodes and row[3] == LISTENING_UNIX]
    ports = [row[1].split(":") for row in tcp if row[9] in inodes and row[3] == LISTENING_TCP]
    return listeners + [(socket.AF_INET, ("127.0.0.1", int(port, 16))) for host, port in ports if host == LOOPBACK]


class Strangers(JobTest):
    def setUp(self):
        super().setUp()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
        self.strangers = []

    def start_job(self, via, steps, **env):
        steps = {pe: f"echo $$ >draft{pe}; mv draft{pe} pid{pe}; {steps.get(pe, ':')}" for pe in range(3)}
        command = (*SIMULATED, "-n", 3, "--nodes", 2, *first_on(steps), PE, "--via", via, "work")
        env = {**DEFAULTS, "ONEHOP_NET": "none", "ONEHOP_INTERFACE": "lo", **env}
        self.process = self.start(*command, env=env, stdout=subprocess.PIPE)

    def await_listeners(self, pe):
        pid = self.dir / f"pid{pe}"
        self.wait_until(lambda: pid.exists() and len(listeners_of(int(pid.read_text()))) == 2, f"PE {pe} listens", 60)
        return listeners_of(int(pid.read_text()))

    def connect(self, listener, data=b""):
        connection = socket.socket(listener[0])
        self.addCleanup(connection.close)
        connection.connect(listener[1])
        connection.settimeout(60)
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
        self.strangers.append(connection)
        return connection

    def flood(self, listener):
        """Returns the strangers that have said enough to be judged."""
        noise = random.Random(1)
        wrong_token = noise.randbytes(16) + struct.pack("=iiQ", 1, 3, 1)
        huge_frame = struct.pack("=QiiII", 0, 1, 0, 1, 2**32 - 1) + noise.randbytes(100)
        messages = (wrong_token, noise.randbytes(10000), huge_frame, b"\xff" * 64)
        talkers = [self.connect(listener, data) for data in messages]
        self.connect(listener, wrong_token[:-1])
        for _ in range(IDLE_CONNECTIONS):
            self.connect(listener)
        return talkers

    def assert_dropped(self, connections):
        for connection in connections:
            with contextlib.suppress(ConnectionResetError):
                self.assertEqual(connection.recv(1), b"")

    def assert_job_is_unharmed(self):
        (self.dir / "gate").touch()
        output = self.process.communicate(timeout=120)[0]
        self.result = subprocess.CompletedProcess([], self.process.returncode, output, "")
        self.assertEqual(self.process.returncode, 0)
        reports = parse_reports(output)
        self.assert_nodes(reports, [[0, 1], [2]])
        self.assertEqual([report["listeners_after_init"] for report in reports], [""] * 3)
        self.assert_dropped(self.strangers)

    def at_the_rendezvous(self, first_step):
        self.start_job("id", {0: first_step, 1: UNTIL_GATE})
        for listener in self.await_listeners(0):
            self.assert_dropped(self.flood(listener))
        self.assert_job_is_unharmed()

    def test_at_the_rendezvous(self):
        self.at_the_rendezvous(":")

    def test_with_few_descriptors_to_spare(self):
        self.at_the_rendezvous("ulimit -n 100")

    def test_between_the_pes(self):
        """The PEs wait in the exchange of their addresses, so the strangers are ahead of them at every listener."""
        self.start_job("callback", {}, TEST_GATED_ROUND=1)
        for pe in range(3):
            for listener in self.await_listeners(pe):
                self.flood(listener)
        self.assert_job_is_unharmed()


if __name__ == "__main__":
    main()
