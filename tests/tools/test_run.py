"""`onehop run`, with shell scripts as PEs."""

import os
import pty
import re
import signal
import subprocess
import sys
import time

import support
from support import BUILD_DIR, ONEHOP, process_state, with_gpus

# On mock GPUs the launcher leaves the loader alone, and the scripts run as they would anywhere.
ON_GPUS = with_gpus(8)


class Launcher(support.TestCase):
    def run_script(self, options, script, env=ON_GPUS, **more):
        return self.onehop("run", *options.split(), "bash", "-c", script, env=env, **more)

    def start_script(self, options, script, **more):
        return self.start(ONEHOP, "run", *options.split(), "bash", "-c", script, env=ON_GPUS, **more)

    def await_pids(self, count):
        """The processes that the PEs list in the file "pids"."""
        path = self.dir / "pids"
        self.wait_until(lambda: path.exists() and len(path.read_text().split()) == count, "the PEs are ready")
        return [int(pid) for pid in path.read_text().split()]


class Usage(Launcher):
    def test_help_and_version(self):
        self.assertRegex(self.onehop("--version").stdout, r"^onehop \d+\.\d+\.\d+\n$")
        for command in ("run", "cc", "info", "bench"):
            self.assertIn(f"\n  {command} ", self.onehop("--help").stdout)
        self.assertIn("--grace", self.onehop("run", "--help").stdout)
        self.assertIn("NVCC", self.onehop("help", "cc").stdout)
        self.assertIn("Usage", self.onehop(status=2).stderr)

    def test_mistakes_name_cause_and_remedy(self):
        for arguments, message in {
            "rnu": "Did you mean 'run'?",
            "benchmark": "Did you mean 'bench'?",
            "--verison": "Did you mean '--version'?",
            "run": "no program",
            "run -n 2": "no program",
            "run true": "onehop run -n 4 true",
            "run --sim --nodes 2 true": "number of PEs",
            "run -n": "-n needs a value",
            "run -n 0 true": "from 1 to",
            "run -n -1 true": "not '-1'",
            "run -n 1.5 true": "not '1.5'",
            "run -n 99999999999999999999 true": "from 1 to",
            "run -n ./ring": "not './ring'",
            "run -n 2 --nodes 3 true": "Each node needs a PE",
            "run -n 2 --node 1 true": "Did you mean '--nodes'?",
            "run -n 2 --grace soon true": "such as 30s",
        }.items():
            with self.subTest(arguments):
                result = self.onehop(*arguments.split(), status=2)
                self.assertIn(message, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_spellings_of_the_count(self):
        for options in ("-n 2", "-n2", "-n=2", "-np 2", "--pes 2", "--pes=2 --"):
            self.assertEqual(self.run_script(options, "echo $ONEHOP_RUN_N_PES").stdout, "2\n2\n")

    def test_arguments_after_the_program_are_its_own(self):
        result = self.onehop("run", "-n", 1, "printf", "[%s]", "--sim", "a b", "", "--help", env=ON_GPUS)
        self.assertEqual((result.stdout, result.stderr), ("[--sim][a b][][--help]", ""))

    def test_a_program_that_cannot_start_is_one_error(self):
        self.write("ring", "#!/bin/sh\n", executable=True)
        self.write("ring.cu", "")
        self.write("data", "")
        self.write("orphan", "#!/no/such/shell\n", executable=True)
        for program, status, remedy in (
            ("ring", 127, "write ./ring"),
            ("./absent", 127, "build it first"),
            ("./orphan", 127, "interpreter"),
            ("./ring.cu", 126, "onehop cc"),
            ("./data", 126, "execute permission"),
        ):
            env = {**ON_GPUS, "PATH": "/usr/bin:/bin"}
            lines = self.onehop("run", "-n", 4, program, status=status, env=env).stderr.splitlines()
            self.assertEqual(len(lines), 1, lines)
            self.assertIn(f"cannot start '{program}'", lines[0])
            self.assertIn(remedy, lines[0])


class Environment(Launcher):
    def test_blocks_of_unequal_size(self):
        script = "echo $ONEHOP_RUN_{PE,N_PES,NODE,LOCAL_PE,LOCAL_N_PES}"
        self.assertEqual(
            sorted(self.run_script("-n 7 --nodes 3", script).stdout.splitlines()),
            ["0 7 0 0 3", "1 7 0 1 3", "2 7 0 2 3", "3 7 1 0 2", "4 7 1 1 2", "5 7 2 0 2", "6 7 2 1 2"],
        )

    def test_one_fresh_token_a_job(self):
        first, second = (set(self.run_script("-n 3", "echo $ONEHOP_RUN_JOB").stdout.split()) for _ in range(2))
        self.assertEqual((len(first), len(second), len(first | second)), (1, 1, 2))
        self.assertRegex(first.pop(), "^[0-9a-f]{64}$")

    def test_only_pe_0_reads_input(self):
        result = self.run_script(
            "-n 3", '[ $ONEHOP_RUN_PE != 0 ] || sleep 0.2; echo "$ONEHOP_RUN_PE:$(cat)"', input="hi"
        )
        self.assertEqual(sorted(result.stdout.split()), ["0:hi", "1:", "2:"])

    def test_pes_inherit_no_blocked_signal_or_stray_descriptor(self):
        result = self.onehop("run", "-n", 1, "grep", "SigBlk", "/proc/self/status", env=ON_GPUS)
        self.assertEqual(result.stdout, self.call("grep", "SigBlk", "/proc/self/status").stdout)
        listed = self.onehop("run", "-n", 1, "--tag", "ls", "/proc/self/fd", env=ON_GPUS).stdout
        self.assertEqual(len(listed.splitlines()), 4, "three streams, and the folder that ls reads")

    def test_closed_streams(self):
        self.call("bash", "-c", '"$0" run -n 2 --tag cat <&- >&-', ONEHOP, env=ON_GPUS, timeout=30)


class Simulator(Launcher):
    def test_it_is_chosen_where_no_gpu_is_usable(self):
        for gpus, reason in ((0, "sees none"), ("error", "error 803"), ("crash", "crashed")):
            result = self.run_script("-n 2", "echo $GPUSIM_GPUS", env=with_gpus(gpus))
            self.assertEqual(result.stdout, "8\n8\n")
            self.assertRegex(result.stderr, rf"^onehop run: no GPU \(.*{reason}.*\), so running on the simulator\n$")

    def test_a_gpu_is_used_unless_asked_otherwise(self):
        result = self.run_script("-n 2", 'echo "$LD_PRELOAD$GPUSIM_GPUS$GPUSIM_FAULT_FD"', env=with_gpus(1))
        self.assertEqual((result.stdout, result.stderr), ("\n\n", ""))
        self.assertEqual(self.run_script("-n 2 --sim", "true").stderr, "onehop run: running on the simulator\n")

    def test_stand_ins_come_first_and_the_users_settings_stay(self):
        env = {"LD_LIBRARY_PATH": "/mine", "ASAN_OPTIONS": "verify_asan_link_order=0", "LD_PRELOAD": "libm.so.6"}
        result = self.run_script(
            "-n 1 --sim", 'echo "$LD_LIBRARY_PATH"; echo "$LD_PRELOAD"; cat /proc/$$/maps', env=env
        )
        search_path, preload, *maps = result.stdout.splitlines()
        simulator_dir = (BUILD_DIR / "sim").resolve()
        self.assertEqual(search_path, f"{simulator_dir}:{simulator_dir}/nic:/mine")
        self.assertRegex(preload, r"libcuda\.so\.1:.*libcudart\.so\.\d+:libm\.so\.6$")
        self.assertIn(f"{simulator_dir}/libcudart.so", "".join(maps))

    def test_nodes_and_their_sizes(self):
        for options, env, expected in (
            ("-n 3 --nodes 2", {}, {"0:8", "1:8"}),
            ("-n 19 --nodes 2", {}, {"0:10", "1:9"}),
            ("-n 65", {}, {"0:64"}),
            ("-n 9", {"GPUSIM_GPUS": 2}, {"0:2"}),
        ):
            result = self.run_script(f"{options} --sim", "echo $GPUSIM_NODE:$GPUSIM_GPUS", env=env)
            self.assertEqual(set(result.stdout.split()), expected)

    def test_a_fault_fails_the_job(self):
        for options in ("-n 2 --sim", "--sim"):
            result = self.run_script(options, "printf x >&$GPUSIM_FAULT_FD", status=1)
            self.assertIn("the simulator found a fault", result.stderr)
        self.run_script("-n 2 --sim", "printf x >&$GPUSIM_FAULT_FD; exit 9", status=9)

    def test_the_wrapper_leaves_numbering_to_the_launcher(self):
        script = 'echo "$GPUSIM_NODE $(cat) ${!ONEHOP_RUN*}"'
        slurm = {"SLURM_NODEID": 3, "SLURM_PROCID": 5}
        result = self.run_script("--sim", script, env=slurm, input="in")
        self.assertEqual((result.stdout, result.stderr), ("3 in \n", ""))
        self.assertEqual(self.run_script("--sim", script, env={**slurm, "GPUSIM_NODE": 1}).stdout, "1  \n")
        self.assertIn("PE 5 exited with status 4", self.run_script("--sim", "exit 4", env=slurm, status=4).stderr)


class Failure(Launcher):
    def test_the_first_failure_gives_the_status(self):
        script = "[ $ONEHOP_RUN_PE != 2 ] || exit 7; sleep 1; echo recovered; exit 3"
        result = self.run_script("-n 3", script, status=7)
        self.assertEqual((result.stdout, result.stderr), ("recovered\n" * 2, "onehop run: PE 2 exited with status 7\n"))

    def test_a_signal_is_named(self):
        result = self.run_script("-n 2", "[ $ONEHOP_RUN_PE = 0 ] || kill -KILL $$", status=137)
        self.assertIn("PE 1 was killed by signal 9", result.stderr)

    def test_survivors_get_term_after_the_grace_period_and_then_kill(self):
        script = """
            if [ $ONEHOP_RUN_PE = 0 ]; then until [ -e ready ]; do sleep 0.01; done; exit 5; fi
            trap 'echo term' TERM; touch ready; while :; do sleep 0.05; done"""
        began = time.monotonic()
        result = self.run_script("-n 2 --grace 300ms", script, status=5, timeout=30)
        self.assertGreater(time.monotonic() - began, 2.3)
        self.assertEqual(result.stdout, "term\n")
        self.assertRegex(result.stderr, "(?s)PE 0 exited.*sending SIGTERM.*sending SIGKILL")

    def test_no_grace_differs_from_endless_grace(self):
        script = "[ $ONEHOP_RUN_PE = 1 ] || exit 5; sleep 1; echo survived"
        self.assertEqual(self.run_script("-n 2 --grace 0", script, status=5).stdout, "")
        self.assertEqual(self.run_script("-n 2 --grace NONE", script, status=5).stdout, "survived\n")

    def test_a_pe_that_succeeds_early_starts_no_clock(self):
        self.run_script("-n 2 --grace 0", "[ $ONEHOP_RUN_PE = 0 ] || sleep 0.5")


class Tagging(Launcher):
    def test_lines_stay_whole_and_on_their_stream(self):
        result = self.run_script("-n 2 --tag", "printf a; echo error >&2; sleep 0.1; printf 'b\\n\\nlast'")
        for pe in range(2):
            lines = [line for line in result.stdout.splitlines() if line.startswith(f"[PE {pe}] ")]
            self.assertEqual(lines, [f"[PE {pe}] ab", f"[PE {pe}] ", f"[PE {pe}] last"])
        self.assertEqual(sorted(result.stderr.splitlines()), ["[PE 0] error", "[PE 1] error"])

    def test_a_flood_arrives_complete_and_in_order(self):
        output = self.run_script("-n 4 --tag", "seq 20000").stdout
        for pe in range(4):
            self.assertEqual(re.findall(rf"(?m)^\[PE {pe}\] (\d+)$", output), [str(i + 1) for i in range(20000)])

    def test_long_lines(self):
        script = "head -c $((200000 + ONEHOP_RUN_PE * 2500000)) /dev/zero | tr '\\0' x; echo"
        output = self.run_script("-n 2 --tag", script).stdout
        self.assertIn(f"[PE 0] {'x' * 200000}", output.splitlines())
        self.assertEqual(output.count("x"), 2900000)

    def test_a_reader_that_leaves_ends_the_job(self):
        script = '"$0" run -n 2 --tag yes | head -1; exit ${PIPESTATUS[0]}'
        self.call("bash", "-c", script, ONEHOP, env=ON_GPUS, status=128 + signal.SIGPIPE, timeout=30)

    def test_a_reader_that_stalls_does_not_hold_up_signals(self):
        launcher = self.start_script("-n 2 --tag", "echo $$ >>pids; exec yes", stdout=subprocess.PIPE)
        pids = self.await_pids(2)
        time.sleep(0.2)
        launcher.terminate()
        self.wait_until(lambda: not any(map(process_state, pids)), "the PEs end")
        launcher.stdout.read()
        self.assertEqual(launcher.wait(30), 143)


# Lists the signals that it gets until the file "stop" appears. The wake-up pipe has a byte for each delivery.
COUNTING_PE = """
import os, signal, time
received, wakeup = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(wakeup)
for name in "INT TERM HUP QUIT USR1 USR2".split():
    signal.signal(getattr(signal, "SIG" + name), lambda *_: None)
with open("pids", "a") as file:
    file.write(f"{os.getpid()}\\n")
while not os.path.exists("stop"):
    time.sleep(0.01)
with open("signals", "a") as file:
    file.write(f"{sorted(os.read(received, 100))}\\n")
"""


class Signals(Launcher):
    def assert_each_pe_got(self, launcher, numbers):
        time.sleep(0.5)
        self.write("stop", "")
        self.assertEqual(launcher.wait(30), 0)
        self.assertEqual((self.dir / "signals").read_text(), f"{sorted(map(int, numbers))}\n" * 2)

    def start_on_terminal(self, *program):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        launcher = self.start("setsid", "--ctty", ONEHOP, "run", "-n", 2, *program, env=ON_GPUS, **streams)
        os.close(terminal)
        return launcher, keyboard

    def test_each_is_passed_on_once_even_when_sent_to_the_group(self):
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2]
        command = [ONEHOP, "run", "-n", 2, sys.executable, "-c", COUNTING_PE]
        launcher = self.start(*command, env=ON_GPUS, start_new_session=True)
        self.await_pids(2)
        for number in numbers:
            os.killpg(launcher.pid, number)
        self.assert_each_pe_got(launcher, numbers)

    def test_ctrl_c_arrives_once(self):
        launcher, keyboard = self.start_on_terminal(sys.executable, "-c", COUNTING_PE)
        self.await_pids(2)
        os.write(keyboard, b"\x03")
        self.assert_each_pe_got(launcher, [signal.SIGINT])

    def test_pe_0_reads_the_terminal(self):
        launcher, keyboard = self.start_on_terminal("bash", "-c", "read -r line; echo -n $line >>typed")
        os.write(keyboard, b"hello\n")
        self.assertEqual(launcher.wait(30), 0)
        self.assertEqual((self.dir / "typed").read_text(), "hello")

    def test_suspend_and_resume(self):
        launcher = self.start_script("-n 2", "echo $$ >>pids; exec sleep 100")
        pids = [*self.await_pids(2), launcher.pid]
        launcher.send_signal(signal.SIGTSTP)
        self.wait_until(lambda: all(process_state(pid) == "T" for pid in pids), "all have stopped")
        launcher.send_signal(signal.SIGCONT)
        self.wait_until(lambda: all(process_state(pid) == "S" for pid in pids), "all go on")
        launcher.terminate()
        self.assertEqual(launcher.wait(30), 143)


class Leftovers(Launcher):
    # A child, and a grandchild that leaves the session and loses its parent.
    STRAYS = "sleep 100 & echo $! >>pids; (setsid sleep 100 & echo $! >>pids); echo $$ >>pids"

    def test_none_after_a_normal_end(self):
        for options in ("-n 2", "-n 2 --tag"):
            self.run_script(options, self.STRAYS, env={**ON_GPUS, "TMPDIR": self.dir}, timeout=30)
            self.assertEqual([pid for pid in self.await_pids(6) if process_state(pid)], [])
            self.assertEqual(os.listdir(self.dir), ["pids"])
            (self.dir / "pids").unlink()

    def test_none_after_the_launcher_is_killed(self):
        launcher = self.start_script("-n 2", f"trap '' TERM HUP; {self.STRAYS}; wait")
        pids = self.await_pids(6)
        launcher.kill()
        self.wait_until(lambda: not any(map(process_state, pids)), "every descendant has ended")

    def test_pes_die_with_the_supervisor(self):
        launcher = self.start_script("-n 1", "echo $$ $PPID >>pids; exec sleep 100")
        pe, supervisor = self.await_pids(2)
        os.kill(supervisor, signal.SIGKILL)
        self.assertEqual(launcher.wait(30), 137)
        self.wait_until(lambda: not process_state(pe), "the PE has ended")

    def test_the_callers_own_children_are_spared(self):
        script = '(sleep 0.5; echo spared) & exec "$0" run -n 1 true'
        self.assertEqual(self.call("bash", "-c", script, ONEHOP, env=ON_GPUS).stdout, "spared\n")


if __name__ == "__main__":
    support.main()
