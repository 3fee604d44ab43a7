"""A run's CPU seconds."""

import subprocess
import sys

from offtrail.experiments.accounts import clocks

WORK = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True); input(); raise SystemExit(7)"


def test_a_child_counts_while_it_lives_and_afterwards_and_keeps_its_exit_status():
    before = clocks()[0]
    child = subprocess.Popen([sys.executable, "-c", WORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with child:
        child.stdout.readline()
        assert clocks()[0] - before > 0.25
        child.stdin.write(b"\n")
        child.stdin.close()
        child.stdout.read()
        for _ in range(20):
            assert clocks()[0] - before > 0.25
    assert child.returncode == 7
    assert clocks()[0] - before > 0.25
