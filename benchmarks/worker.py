"""Times one job in this fresh process: `python -m benchmarks.worker MODULE FUNCTION WARM ARGS`."""

import importlib
import json
import resource
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    module, function, repeats, arguments = sys.argv[1:]
    job = getattr(importlib.import_module(f"benchmarks.{module}"), function)(*json.loads(arguments))
    prepared, seconds = time.perf_counter(), []
    for _ in range(1 + int(repeats)):
        before = time.perf_counter()
        quality = job()
        seconds.append(time.perf_counter() - before)
    found = {"cold": seconds[0] + prepared - started, "first_call": seconds[0], "quality": quality}
    found["warm"] = seconds[1] if int(repeats) else None
    found["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(found))
