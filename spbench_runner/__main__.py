"""A worker process: a line of JSON in, a line of JSON out. It is started by its path."""

import faulthandler
import json
import os
import select
import signal
import sys
import threading
from importlib import util
from pathlib import Path
from typing import TextIO


def serve() -> None:
    from spbench_runner.faults import Fault
    from spbench_runner.loaders.suite import Folders, Suite
    from spbench_runner.profiles import Profile

    # The measured code must neither read the requests, nor print among the replies.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_end_with_parent, args=[requests], daemon=True).start()
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)

    def reply(**message: object) -> None:
        print(json.dumps(message), file=replies, flush=True)

    opening = json.loads(requests.readline())
    suite = Suite(Profile(**opening["profile"]))
    suite.load(Folders(**opening["folders"]), lambda sources: reply(importing=sources))
    # Only now, since a suite may set JAX's environment variables when it is imported.
    from spbench_runner.server import Server

    server = Server(suite)
    for line in requests:
        request, options = json.loads(line)
        try:
            reply(value=getattr(server, request)(**options))
        except (Exception, SystemExit) as error:
            reply(fault=vars(Fault.of(error)))


def _end_with_parent(requests: TextIO) -> None:
    """However the parent dies, its end of the requests' pipe closes. Waiting costs no wake-ups."""
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


if __name__ == "__main__":
    # This copy, whichever the side has: both sides must be measured by the same code.
    home = Path(__file__).resolve().parent
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != home]
    spec = util.spec_from_file_location(home.name, home / "__init__.py")
    assert spec and spec.loader
    sys.modules[home.name] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[home.name])
    serve()
