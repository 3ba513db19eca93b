"""Run a command, and print its output, wall time and peak memory as JSON.

This is a process of its own because a child's peak memory starts from its parent's size.
"""

import json
import resource
import subprocess
import sys
import time

BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

start = time.perf_counter()
finished = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True, check=False)
seconds = time.perf_counter() - start

peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * BYTES_PER_RSS_UNIT / 1e6
json.dump({"output": finished.stdout, "seconds": seconds, "peak_mb": peak_mb}, sys.stdout)
sys.exit(finished.returncode)
