"""The control plane's sockets: where they listen, whom they let in, and on which networks they work. Every socket that
these tests connect to belongs to a job that they started."""

import contextlib
import os
import random
import secrets
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

from jobs import DEFAULTS, PE, SIMULATED, JobTest, column, parse_reports
from support import main

NOBODY = 65534


class TwoPes(JobTest):
    """A job whose PEs the test starts one by one, with the variables of `onehop run`."""

    def setUp(self):
        super().setUp()
        self.name, self.token = secrets.token_hex(16), secrets.token_bytes(16)

    def start_pe(self, pe, name=None):
        place = {"PE": pe, "N_PES": 2, "LOCAL_PE": pe, "LOCAL_N_PES": 2, "JOB": (name or self.name) + self.token.hex()}
        env = {**DEFAULTS, **{f"ONEHOP_RUN_{key}": value for key, value in place.items()}}
        return self.start(*SIMULATED, PE, "work", env=env, stdout=subprocess.PIPE)

    def start_pe_0(self):
        process = self.start_pe(0)
        self.wait_until(lambda: self.name in Path("/proc/net/unix").read_text(errors="replace"), "PE 0 listens")
        time.sleep(0.05)  # the name shows a moment before it listens
        return process

    def new_socket(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(30)
        self.addCleanup(connection.close)
        return connection

    def connect(self, data=b""):
        connection = self.new_socket()
        connection.settimeout(None)  # a full backlog must block, not fail
        connection.connect(f"\0onehop-{self.name}")
        connection.settimeout(30)
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
        return connection

    def handshake(self, token):
        return struct.pack("=16siiQ", token, 1, 2, 60 * 10**9)

    def assert_dropped(self, connection):
        with contextlib.suppress(ConnectionResetError):
            self.assertEqual(connection.recv(1), b"")

    def assert_job_works(self, *processes):
        output = "".join(process.communicate(timeout=50)[0] for process in processes)
        self.result = subprocess.CompletedProcess([], 0, output, "")
        self.assertEqual([process.returncode for process in processes], [0, 0])
        self.assert_nodes(parse_reports(output), [[0, 1]])


def trickle(source, target):
    pieces = random.Random(source.fileno())
    with contextlib.suppress(OSError):
        while data := source.recv(pieces.randint(1, 40)):
            time.sleep(pieces.random() / 200)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


class Listener(TwoPes):
    def test_strangers_do_not_disturb_the_start(self):
        first = self.start_pe_0()
        nearly_the_token = self.token[:-1] + bytes([self.token[-1] ^ 1])
        self.assert_dropped(self.connect(self.handshake(nearly_the_token)))
        self.assert_dropped(self.connect(random.Random(1).randbytes(10000)))
        self.connect(b"\1").close()
        self.connect(self.handshake(self.token)[:-1])
        for _ in range(200):  # more than it has room for, and all silent
            self.connect()
        self.assert_job_works(first, self.start_pe(1))

    def test_the_token_is_what_lets_a_client_in(self):
        self.start_pe_0()
        self.assertEqual(self.connect(self.handshake(self.token)).recv(4), bytes(4))  # ONEHOP_OK

    def test_a_rendezvous_that_is_delayed_and_split(self):
        first, relay_name, relay = self.start_pe_0(), secrets.token_hex(16), self.new_socket()
        relay.bind(f"\0onehop-{relay_name}")
        relay.listen()
        second = self.start_pe(1, relay_name)
        with relay.accept()[0] as client:
            root = self.connect()
            for ends in ((client, root), (root, client)):
                threading.Thread(target=trickle, args=ends, daemon=True).start()
            self.assert_job_works(first, second)

    def test_what_listens(self):
        """The callback looks while the PEs exchange their addresses."""
        for env in ({}, {"ONEHOP_INTERFACE": "auto"}):
            reports = self.job(3, "--via", "callback", "work", env=env)
            self.assertEqual(column(reports, "listeners"), ["unix"] * 3)
            self.assertEqual(column(reports, "tcp_connections"), ["0"] * 3)
        reports = self.job(2, "--via", "callback", "init", nodes=2, env={"ONEHOP_NET": "none"})
        self.assertEqual(column(reports, "listeners"), ["unix 127.0.0.1"] * 2)


class OtherUser(TwoPes):
    def setUp(self):
        super().setUp()
        if os.geteuid() == NOBODY:
            self.skipTest("the tests already run as the other user")
        try:
            with self.as_nobody():
                pass
        except OSError:
            self.skipTest("only root can act as another user")

    @contextlib.contextmanager
    def as_nobody(self):
        user = os.geteuid()
        os.seteuid(NOBODY)
        try:
            yield
        finally:
            os.seteuid(user)

    def test_a_client_is_dropped_even_with_the_token(self):
        first = self.start_pe_0()
        with self.as_nobody():
            client = self.connect(self.handshake(self.token))
        self.assert_dropped(client)
        self.assert_job_works(first, self.start_pe(1))

    def test_a_listener_is_not_told_the_token(self):
        with self.as_nobody():
            listener = self.new_socket()
            listener.bind(f"\0onehop-{self.name}")
            listener.listen()
        client = self.start_pe(1)
        with listener.accept()[0] as connection:
            self.assert_dropped(connection)
        (report,) = parse_reports(client.communicate(timeout=50)[0])
        self.assertRegex(report["init_message"], "^PE 0 at .*Permission denied")


# Runs its arguments as the PEs 0 and 1 of a job, in two network namespaces joined by a cable. $1 and $2 are addresses.
TWO_HOSTS = """
set -e
export ONEHOP_RUN_N_PES=2 ONEHOP_RUN_LOCAL_PE=0 ONEHOP_RUN_LOCAL_N_PES=1 ONEHOP_RUN_JOB=$(printf %064d 0)
here=$1 there=$2
shift 2
mkfifo made cabled
ONEHOP_RUN_PE=1 GPUSIM_NODE=1 unshare --net sh -ec '
    echo >made; read _ <cabled
    ip link set lo up; ip address add $0 dev cable1; ip link set cable1 up
    exec "$@"' "$there" "$@" &
read _ <made
ip link add name cable0 type veth peer name cable1 netns $!
ip link set lo up; ip address add $here dev cable0; ip link set cable0 up
echo >cabled
until ip link show cable0 | grep -q 'state UP'; do sleep 0.05; done
ONEHOP_RUN_PE=0 "$@"
wait $!
rm made cabled init.0.0
"""


class Namespaces(JobTest):
    """Each job runs in a network namespace of its own, from which nothing else can be reached."""

    UNSHARE = ("unshare", "--user", "--map-root-user", "--net")
    ONLY_IPV4 = "ip link set lo up && ip -6 address flush dev lo"
    ONLY_IPV6 = "ip link set lo up && ip -4 address flush dev lo && ip -6 address show dev lo | grep -q ::1"

    def require_network(self, setup):
        self.require_program("unshare")
        self.require_program("ip")
        trial = self.call(*self.UNSHARE, "sh", "-c", setup, status=None)
        if trial.returncode != 0:
            self.skipTest(f"cannot make the network namespace: {trial.stderr}")

    def isolated(self, setup, n_pes, *arguments, nodes=1, **env):
        self.require_network(setup)
        self.forget_meetings()
        job = (*SIMULATED, "-n", n_pes, "--nodes", nodes, PE, *arguments)
        return self.launch(*self.UNSHARE, "sh", "-c", f'{setup} && exec "$@"', "sh", *job, env=env)

    def two_hosts(self, addresses, **env):
        self.require_network("ip link add name cable0 type veth peer name cable1")
        job = (*SIMULATED, PE, "--via", "id", "work")
        return self.launch(*self.UNSHARE, "sh", "-c", TWO_HOSTS, "sh", *addresses, *job, env=env)

    def test_one_node_needs_no_network(self):
        self.assert_nodes(self.isolated("true", 2, "--via", "id", "work"), [[0, 1]])

    def test_loopback_only(self):
        for setup, address in ((self.ONLY_IPV4, "127.0.0.1"), (self.ONLY_IPV6, "::1")):
            reports = self.isolated(setup, 3, "--via", "callback", "work", nodes=2, ONEHOP_NET="none")
            self.assert_nodes(reports, [[0, 1], [2]])
            self.assertEqual(column(reports, "listeners"), [f"unix {address}"] * 3)
            self.assert_nodes(self.isolated(setup, 2, "--via", "id", "work", ONEHOP_INTERFACE="auto"), [[0, 1]])

    def test_a_missing_interface_lists_those_that_exist(self):
        for via in ("id", "launcher"):
            reports = self.isolated(self.ONLY_IPV4, 1, "--via", via, "init", ONEHOP_INTERFACE="eth0")
            self.assert_all(reports, 1, "INVALID", '"eth0".*ONEHOP_INTERFACE.* one of: lo $')

    def test_a_unique_id_between_hosts(self):
        for addresses in (("10.9.0.1/24", "10.9.0.2/24"), ("fd09::1/64 nodad", "fd09::2/64 nodad")):
            self.assert_nodes(self.two_hosts(addresses, ONEHOP_INTERFACE="auto", ONEHOP_NET="none"), [[0], [1]])

    def test_a_unique_id_serves_one_host_by_default(self):
        first, second = self.two_hosts(("10.9.0.1/24", "10.9.0.2/24"), ONEHOP_TIMEOUT="1s")
        self.assert_all([first], 1, "TIMEOUT", "^PE 1 did not arrive")
        self.assert_all([second], 1, "INVALID", "made on another host.*ONEHOP_INTERFACE")


if __name__ == "__main__":
    main()
