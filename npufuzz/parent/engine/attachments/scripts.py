"""The reproducers of a target's findings. A CPU worker writes them, as the target may be dead."""

import time

from npufuzz.common.model.errors import InternalError, UsageError
from npufuzz.common.protocol.api import WorkerApi
from npufuzz.parent.pool.local import cpu_worker
from npufuzz.parent.pool.worker import CardLost, Stopped, Worker, WorkerLost
from npufuzz.parent.summary.attachments import Script
from npufuzz.parent.summary.finding import Finding
from npufuzz.parent.summary.run import TargetSummary

_LIMIT_S = 60.0


def scripts_of(target: TargetSummary) -> dict[Finding, Script | str]:
    """For each finding, its script or the reason why there is none."""
    if not target.findings:
        return {}
    scripts: dict[Finding, Script | str] = {}
    reason, limit = "the time for scripts ran out", time.monotonic() + _LIMIT_S
    try:
        with cpu_worker(target.request.modules, lambda: time.monotonic() > limit) as worker:
            for finding in target.worst_first:
                worker.ready()
                scripts[finding] = _script(worker, finding)
    except (UsageError, CardLost) as error:
        reason = str(error)
    except Stopped:
        pass
    return {finding: scripts.get(finding, reason) for finding in target.findings}


def _script(worker: Worker, finding: Finding) -> Script | str:
    try:
        worker.call(WorkerApi.load_plugin, finding.target.name)
        return Script(worker.call(WorkerApi.script, finding.case, finding.id, finding.record))
    except UsageError as error:
        return str(error)
    except InternalError as error:
        # Such as a custom op whose source cannot be read. The other findings keep theirs.
        return str(error).partition("while answering")[0].strip().splitlines()[-1]
    except WorkerLost as lost:
        return lost.detail
