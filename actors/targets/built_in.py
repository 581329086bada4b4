"""The daemon's own work, which passes through the queue like anyone else's."""

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.targets.runner import TaskRunner
from tidewheel.actors.targets.settings import Target


class BuiltInRunner(TaskRunner[Target]):
    async def _perform(self, call: Call) -> Outcome:
        return await self.site.built_ins[self.name](call)
