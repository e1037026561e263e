"""A trainer that learns nothing and starts at once, for tests of scheduling.

It notes each start in `starts.jsonl`, in the output folder. It works while a file `hold` is there,
saving if it is stopped, and fails if there is a file `fail-ENV`.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

flags = dict(word.removeprefix("--").split("=", 1) for word in sys.argv[2:])
out, first = Path(flags["out"]), int(flags["first-seed"])
numbers = range(first, first + int(flags["seeds"]))
seeds = [out / flags["env"] / flags["name"] / f"seed-{number:03d}" for number in numbers]
signals = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: signals.append(number))

start = {
    "env": flags["env"],
    "seeds": list(numbers),
    "pid": os.getpid(),
    "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"),
    "platforms": os.environ.get("JAX_PLATFORMS"),
    "cores": sorted(os.sched_getaffinity(0)),
}
with (out / "starts.jsonl").open("a") as starts:
    starts.write(json.dumps(start) + "\n")

if (out / f"fail-{flags['env']}").exists():
    sys.exit("a warning\nerror: told to fail\nlast words")
while (out / "hold").exists() and not signals:
    time.sleep(0.02)
if signals:
    time.sleep(float(os.environ.get("SECONDS_TO_SAVE", 0)))
    if not (out / "stuck").exists():
        saves = len(list(seeds[0].glob("checkpoints/*")))
        (seeds[0] / "checkpoints" / str(saves + 1)).mkdir(parents=True)
    sys.exit(128 + signals[0])
for seed in seeds:
    seed.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(seed / "checkpoints", ignore_errors=True)  # it has no policy to match them
    (seed / "scores.json").write_text(json.dumps({"step": int(flags["steps"]), "returns": {}}))
