"""The end of a run: its state, and a verdict for each node."""

import asyncio
import logging

from trainrate.results import conclude
from trainrate.v1.result_pb2 import NodeVerdict, Run
from trainrate_services.coordinator.launchers import Launcher

log = logging.getLogger(__name__)


async def conclude_and_judge(run: Run, launcher: Launcher) -> None:
    """Calls see the run as unfinished until all of this is done."""
    ended = Run()
    ended.CopyFrom(run)
    await asyncio.to_thread(conclude, ended)
    try:
        ended.verdicts.extend(await asyncio.to_thread(_judge, ended))
        await launcher.record_verdicts(ended.verdicts)
    except Exception as error:  # the results are worth keeping without them
        log.exception("Run %s: its verdicts were not recorded", run.run_id)
        ended.notices.append(f"The nodes' verdicts were not recorded: {error}")
    for result, concluded in zip(run.results, ended.results, strict=True):
        result.state = concluded.state
    ended.ClearField("results")
    for field, _ in ended.ListFields():
        run.ClearField(field.name)  # type: ignore[arg-type]
    run.MergeFrom(ended)


def _judge(run: Run) -> list[NodeVerdict]:
    from trainrate.analysis.nodes import judge_nodes  # numpy and scipy would slow every start

    return judge_nodes(run)
