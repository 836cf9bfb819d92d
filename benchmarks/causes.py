"""Whether a starved loader and a container's real CPU quota are each named as the cause.

Usage: python -m benchmarks.causes [IMAGE]

The image is a worker's, trainrate/vae by default: `make up WORKLOADS=vae` builds it. The same job
without the quota is the control, for which neither may be named.
"""

import json
import subprocess
import sys
from pathlib import Path

STARVED = Path(__file__).parents[1] / "tests/folders/starved"
PLANTED = {"data_wait", "cpu_quota"}
#: For each case: the workload, docker's options, and which of the planted causes apply.
CASES: dict[str, tuple[str, list[str], set[str]]] = {
    "control": ("vae", [], set()),
    "a quota of half a core": ("vae", ["--cpus=0.5"], {"cpu_quota"}),
    "a starved loader": ("/starved", [f"--volume={STARVED}:/starved:ro"], {"data_wait"}),
}


def run_in_container(image: str, workload: str, options: list[str]) -> tuple[float, dict[str, str]]:
    """The rate, and the sentence for each kind of bottleneck."""
    docker = ["docker", "run", "--rm", "--pull=never", "--network=none", *options, image]
    run = ["run", workload, "--device=cpu", "--duration=5", "--json", "--out=/tmp/results"]
    done = subprocess.run([*docker, *run], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{workload} did not run in {image}:\n{done.stderr[-2000:]}")
    (result,) = json.loads(done.stdout)["results"]
    return result["rate"]["value"], {
        each["kind"]: each["message"] for each in result["bottlenecks"]
    }


def main(image: str = "trainrate/vae") -> int:
    missed = False
    for case, (workload, options, expected) in CASES.items():
        rate, named = run_in_container(image, workload, options)
        is_right = named.keys() & PLANTED == expected
        missed |= not is_right
        sentences = "; ".join(named.values()) or "nothing is named"
        print(f"{case:<24}{rate:>8,.0f}/s  {sentences}{'' if is_right else '  MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
