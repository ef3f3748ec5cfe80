"""Runs a quiet command, and says now and then that it is still at work: WHAT COMMAND..."""

import subprocess
import sys
import time

what, *command = sys.argv[1:]
print(what, flush=True)
start = time.monotonic()
with subprocess.Popen(command) as process:
    while True:
        try:
            sys.exit(process.wait(15))
        except subprocess.TimeoutExpired:
            print(f"{what}: {time.monotonic() - start:.0f} s so far", flush=True)
