"""torchrun on the loopback address."""

import os
import socket
import subprocess
import sys
from pathlib import Path


def run_torchrun(process_count, module, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    options = [f"--nproc-per-node={process_count}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", module, *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment) as launcher:
        try:
            assert launcher.wait(120) == 0
        finally:
            launcher.terminate()  # unlike SIGKILL, SIGTERM lets torchrun stop its workers
