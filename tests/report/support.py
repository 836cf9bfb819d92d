"""Small results in each tool's format, and the command in the test's own process."""

import json
import random
from dataclasses import dataclass

from click.testing import CliRunner

from tests.support import samples_root
from trainrate.results.runs import conclude, fail, new_run, to_json
from trainrate.results.upgrade import upgrade_result
from trainrate.v1.result_pb2 import Failure, Result, State
from trainrate_services.cli.commands.report import command


def peer(name):
    return samples_root() / "peer-results" / name


def l40s():
    return peer("milabench-2025/4xL40S.tar.gz")


@dataclass
class Done:
    status: int
    out: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return {row["workload"]: row for row in self.json["workloads"]}


def report(*arguments):
    done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    return Done(done.exit_code, done.stdout)


def result(name, rate, *, gpu=0, node="n1", model="GPU A", cause="", batch_size=32, **fields):
    device = f"cuda:{gpu}"
    fields = {"device": device, "placement": "each", "weight": 1, "revision": 1} | fields
    made = Result(workload=name, name=name, node=node, unit="images", **fields)
    made.params["batch_size"] = batch_size
    if cause:
        fail(made, Failure(cause=cause, message=f"{name} broke", log="first line\nlast line"))
        return upgrade_result(made)
    for own in made.device.split(","):
        made.devices.add(name=own, model=model, uuid=f"GPU-{node}-{own}")
    made.data.source = made.data.source or "synthetic"
    made.state = State.STATE_SUCCEEDED
    made.rate.value, made.rate.low, made.rate.high = rate, rate * 0.99, rate * 1.01
    made.rate.stability = "steady"
    noise = random.Random(f"{name} {node} {gpu}")
    for number in range(20):
        warmup = number < 2
        items = rate / 2 * (0.6 if warmup else noise.gauss(1, 0.006))
        metrics = {"loss": 2 / (1 + number / 4)}
        made.windows.add(items=items, seconds=0.5, steps=5, warmup=warmup, metrics=metrics)
    return upgrade_result(made)


def group(name, rate, gpus, *, nodes=1, node="n", placement="per_node", **fields):
    """One process group, on so many GPUs of each node."""
    hosts = ",".join(f"{node}{number}" for number in range(nodes))
    devices = ",".join(f"cuda:{gpu}" for _ in range(nodes) for gpu in range(gpus))
    made = result(name, rate, node=hosts, device=devices, placement=placement, **fields)
    for device in made.devices:
        device.uuid = f"GPU-{device.node}-{device.name}"
    return made


def machine(node, *, gpus=4, speed=1, watts=0, **speeds):
    """Workloads a, b and c, at 1,000 items/s on each GPU times `speed` and their own."""
    rates = {name: 1000 * speed * speeds.get(name, 1) for name in "abc"}
    return [
        result(name, rate, gpu=gpu, node=node, efficiency={"joules_per_item": watts / rate or None})
        for name, rate in rates.items()
        for gpu in range(gpus)
    ]


def save(folder, results, **fields):
    run = new_run(results, [])
    conclude(run)
    run.MergeFrom(type(run)(**fields))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(to_json(run))
    return folder


def fleet(*, nodes, slow=None):
    """Eight GPUs a node on six workloads; the one at `slow` lags by 8%."""
    noise = random.Random(0)
    rates = {"convnet": 1450, "bert": 182e3, "gpt": 96e3, "diffusion": 410, "ssd": 520, "vae": 61e3}
    return [
        result(name, rate * factor * noise.gauss(1, 0.004), node=f"node{node}", gpu=gpu)
        for name, rate in rates.items()
        for node in range(nodes)
        for gpu in range(8)
        for factor in [0.92 if (node, gpu) == slow else 1]
    ]


def milabench_job(name, rates, *, gpu=0, year=2025, code=0, units="items/s", also=(), **config):
    """The text of a `.data` file. With no `code`, it has no end."""
    config = {"name": name, "weight": 1.0, "device": gpu if year > 2023 else str(gpu)} | config
    gpus = {f"GPU-{n}": {"device": n, "product": "A100", "memory": {"total": 80}} for n in (0, 1)}
    meta = {"os": {"nodename": "host"}, "accelerators": {"arch": "cuda", "gpus": gpus}}
    command = ["voir", "--config", "/x/voir.json", "/x/main.py", "--batch-size", "48"]
    command += ["--data", "/x/data", "--num-workers", "8", "--hf-token", "private", "lr=0.1"]
    reading = {"memory": [10, 80], "load": 0.9, "temperature": 60}
    reading |= {"power": 300} if year > 2023 else {}
    events = [
        ("config", config),
        *([("meta", meta)] if year > 2023 else []),
        ("start", {"command": command, "time": 1.7e9}),
        ("data", {"task": "main", "gpudata": {str(gpu): reading}}),
        *(("data", {"task": "train", "rate": rate, "units": units}) for rate in rates),
        *also,
        *([] if code is None else [("end", {"return_code": code, "time": 1.7e9 + 60})]),
    ]
    return "".join(json.dumps({"event": e, "data": d, "pipe": None}) + "\n" for e, d in events)


def traces(run):
    lines = peer("gpu-traces.jsonl").read_text().splitlines()
    return [trace for trace in map(json.loads, lines) if trace["run"] == run]


def traced_run(folder, run, names=None):
    """The real samples of one run, as the files that milabench wrote them in."""
    own = [trace for trace in traces(run) if names is None or trace["workload"] in names]
    gpus = sorted({int(trace["device"] or 0) for trace in own})
    cards = {str(n): {"device": n, "product": own[0]["gpu"]} for n in gpus}
    meta = {"os": {"nodename": run}, "accelerators": {"arch": "cuda", "gpus": cards}}
    files = {}
    for trace in own:
        name, gpu = trace["workload"], trace["device"]
        command = ["main.py", *(f"--{k}={v}" for k, v in trace.items() if k == "batch_size")]
        files[f"{name}.D{gpu}.data"] = milabench_job(
            name,
            trace["rates"],
            year=2023,
            units=trace["units"],
            also=[("meta", meta), ("start", {"command": command})],
            device=gpu,
            devices=gpus,
            weight=int(trace["sample"] == "step"),
        )
    return write(folder / run, files)


def milarun_job(name, rate, *, gpus="0", error=None, **fields):
    """Only the samples that its summary counts have this rate."""
    train = {"rates": [rate / 2] * 5 + [rate] * 18 + [rate / 3] * 2, "sample_duration": 0.5}
    ranks = {f"train_{gpu}" if "scaling" in name else "train": train for gpu in gpus.split(",")}
    job = {
        "name": f"standard.{name}",
        "job_id": f"0.{gpus[-1]}",
        "success": error is None,
        "error": error,
        "hostname": "host",
        "gpu": "Tesla V100",
        "environ": {"CUDA_VISIBLE_DEVICES": gpus},
        "metrics": {"loss": 1.0},
        "timings": {"program": {"time": 20}} | ({} if error else ranks),
        "gpu_monitor": {"0": {"memory": {"max": 2048}, "load": {"mean": 0.9}}},
    }
    return json.dumps(job | fields, indent=4)


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
