"""`onehop survey` on the simulator, with real faults of its NICs and with benchmarks that crash or hang."""

import json
import os
import re
import subprocess

import support
from support import BUILD_DIR, ONEHOP

BENCHMARKS = ["put", "get", "signal", "atomic", "order", "barrier", "rate", "allreduce", "moe"]
WRONG, USAGE, INCOMPLETE = 1, 2, 3
SMALL = {"ONEHOP_HEAP_SIZE": "64M", "ONEHOP_QUEUES": 1}
# Stands between the survey and the benchmark, and does ACTION on one PE before what matches PATTERN.
WRAPPER = """#!/bin/sh
case "$GPUSIM_NAME $ONEHOP_NET $1" in "PE {pe} "{pattern}) {action} ;; esac
exec {bench} "$@"
"""


class Case(support.TestCase):
    def report(self):
        return json.loads((self.dir / "survey.json").read_text())

    def outcomes(self):
        return {mode["mode"]: [step["outcome"] for step in mode["steps"]] for mode in self.report()["modes"]}

    def survey(self, *arguments, status=0, **env):
        return self.onehop("survey", "--sim", *arguments, status=status, env=SMALL | env)

    def with_wrapper(self, pattern, action, limit, modes, pe=1, info=BUILD_DIR / "tools/info/onehop-info"):
        tools = BUILD_DIR / "tools"
        text = WRAPPER.format(pe=pe, pattern=pattern, action=action, bench=tools / "bench/onehop-bench")
        programs = tools / "survey/onehop-survey", self.write("bench", text, True), info
        return ONEHOP, "run", "--sim", "-n", 2, "--nodes", 2, *programs, "survey.json", limit, modes


class Modes(Case):
    def test_every_mode_is_tried_and_no_secret_is_kept(self):
        secrets = {"API_TOKEN": "hunter2-a", "ONEHOP_PASSWORD": "hunter2-b"}
        launcher = "run", "--sim", "-n", 2, "--nodes", 2, "sh", "-c", 'echo "$ONEHOP_RUN_JOB" >job; exec "$0" survey'
        output = self.onehop(*launcher, ONEHOP, env=SMALL | secrets | {"GPUSIM_NIC_DOORBELL": "refused"}).stdout
        self.assertIn("All results were right", output)
        report, text = self.report(), (self.dir / "survey.json").read_text()
        self.assertNotIn("hunter2", text)
        self.assertNotIn((self.dir / "job").read_text().strip(), text)
        self.assertEqual([report[key] for key in ("format_version", "times", "complete")], [1, "modelled", True])

        self.assertEqual([node["pes"] for node in report["nodes"]], [[0], [1]])
        info = report["nodes"][1]["info"]
        self.assertEqual(info["system"]["kernel"], os.uname().release)
        nic = info["system"]["nics"][0]
        self.assertTrue(nic["firmware"] and nic["ports"][0]["active"] and nic["ports"][0]["mtu"] == 4096, nic)

        modes = {mode["mode"]: mode for mode in report["modes"]}
        self.assertEqual(list(modes), [name for name in info["transports"] if re.match("ibgda|proxy", name)])
        (step,) = modes["ibgda"]["steps"]
        self.assertEqual((modes["ibgda"]["starts"], step["outcome"], step["result"]), (False, "refused", None))
        self.assertIn("PeerMappingOverride", step["remarks"][0]["errors"])
        self.assertRegex(output, "ibgda +put +refused\n +PE 0: .*PeerMappingOverride")
        for name in ("ibgda-cpu", "proxy"):
            self.assertEqual((modes[name]["starts"], modes[name]["outcome"]), (True, "right"))
            results = [step["result"] for step in modes[name]["steps"]]
            self.assertEqual([(r["benchmark"], r["network_mode"]) for r in results], [(b, name) for b in BENCHMARKS])
            self.assertTrue(all(row["model_us"] > 0 for result in results for row in result["rows"]))
        self.assertIn("signal, mode proxy: 2 PEs", self.onehop("report", "survey.json").stdout)

    def test_a_mistake_is_reported_once(self):
        for arguments, words in (
            ("--modes ibgda,auto", "ibgda-cpu, proxy; not"),
            ("--modes ,", "--modes takes"),
            ("--limit none", "at least 1s"),
            ("--pes 1", "two PEs"),
            ("-o no/file", "cannot write no/file"),
            ("-o .", "no plain file"),
            ("--mode proxy", "Did you mean '--modes'"),
        ):
            self.assertEqual(self.survey(*arguments.split(), status=USAGE).stderr.count(words), 1, arguments)


class Faults(Case):
    def test_a_wrong_result_sets_the_status_on_one_node_too(self):
        flip = "pe=0,path=nic-write,bytes=14336,count=1000"
        self.assertIn("WRONG", self.survey("--modes", "ibgda", status=WRONG, GPUSIM_FLIP=flip).stdout)
        self.assertEqual(self.outcomes(), {"ibgda": ["wrong", "right", "wrong"] + ["right"] * 6})

    def test_a_wrong_result_outlasts_a_later_failure(self):
        action = "export GPUSIM_FLIP=path=nic-write,min_bytes=256,count=1000,bit=14; exec >/dev/full"
        command = self.with_wrapper('*allreduce | "PE 0 "*moe', action, "60s", "ibgda", pe=0)
        self.call(*command, status=WRONG, env=SMALL)
        for step in self.report()["modes"][0]["steps"][-2:]:
            self.assertEqual((step["outcome"], step["result"]), ("wrong", None), step)

    def test_a_self_test_that_reads_wrong_data_is_a_wrong_result(self):
        self.assertIn("WRONG", self.survey("--modes", "ibgda", status=WRONG, GPUSIM_NIC_ATOMICS="big-endian").stdout)
        self.assertEqual(self.outcomes(), {"ibgda": ["wrong"]})

    def test_a_crash_in_the_loopback_tests_keeps_the_nodes_description(self):
        text = f'#!/bin/sh\n[ "$ONEHOP_NET" = none ] || kill -KILL $$\nexec {BUILD_DIR}/tools/info/onehop-info "$@"\n'
        command = self.with_wrapper("none", ":", "60s", "ibgda", info=self.write("info", text, True))
        self.call(*command, status=INCOMPLETE, env=SMALL | {"GPUSIM_NIC_DOORBELL": "refused"})
        nodes = [(node["exit_status"], bool(node["info"]["system"]["nics"])) for node in self.report()["nodes"]]
        self.assertEqual(nodes, [(128 + 9, True)] * 2)

    def test_a_save_that_breaks_off_keeps_the_report_before_it(self):
        target = self.write("target.json", "")
        target.chmod(0o640)
        (self.dir / "survey.json").symlink_to(target)
        command = self.with_wrapper("*get", "prlimit --pid $PPID --core=0 --fsize=1000", "60s", "ibgda", pe=0)
        self.assertNotEqual(self.call(*command, status=None, env=SMALL).returncode, 0)
        self.assertEqual(self.outcomes(), {"ibgda": ["right"]})
        self.assertEqual(((self.dir / "survey.json").resolve(), target.stat().st_mode & 0o777), (target, 0o640))

    def test_a_mode_that_hangs_or_crashes_loses_no_other(self):
        action = "[ $ONEHOP_NET = proxy ] && kill -KILL $$; exec sleep 600"
        self.call(*self.with_wrapper("*", action, "2s", "ibgda,proxy"), status=INCOMPLETE, env=SMALL)
        hung, crashed = (mode["steps"][0] for mode in self.report()["modes"])
        self.assertEqual(hung["outcome"], "hung")
        self.assertIn(crashed["outcome"], ("failed", "hung"))  # on a busy machine, PE 0 may not give up in time
        self.assertIn((1, 128 + 9, False), [(r["pe"], r["exit_status"], r["hung"]) for r in crashed["remarks"]])

    def test_a_job_that_is_killed_keeps_its_finished_steps(self):
        command = self.with_wrapper("*signal", "touch reached; exec sleep 600", "300s", "ibgda")
        # With an interface the PEs' id has a port, as between hosts, which the survey holds and the benchmark takes.
        job = self.start(*command, env=SMALL | {"ONEHOP_INTERFACE": "lo"}, stdout=subprocess.DEVNULL)
        self.wait_until((self.dir / "reached").exists, "the third step has begun", 120)
        job.kill()
        self.assertEqual((self.report()["complete"], self.outcomes()), (False, {"ibgda": ["right", "right"]}))

    def test_separate_rails_are_no_fault(self):
        rails = {"GPUSIM_NIC_RAILS": "separate", "ONEHOP_RAILS": "separate", "ONEHOP_HEAP_SIZE": "256M"}
        self.survey("--pes", 4, "--nodes", 2, "--modes", "ibgda", **rails)
        self.assertEqual(self.outcomes(), {"ibgda": ["right"] * len(BENCHMARKS)})
        rows = self.report()["modes"][0]["steps"][BENCHMARKS.index("barrier")]["result"]["rows"]
        self.assertGreaterEqual(rows[-1]["wire_bytes"], rows[-1]["bytes"])

    def test_a_cluster_without_nics_is_no_success(self):
        self.assertIn("No mode starts", self.survey("--nodes", 2, status=INCOMPLETE, GPUSIM_NIC="none").stdout)
        self.assertIn("no benchmark finished", self.onehop("report", "survey.json", status=None).stderr)


if __name__ == "__main__":
    support.main()
