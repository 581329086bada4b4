"""Targets that mail the payload to one address, such as notices of failure."""

import msgspec

from tidewheel.actors.calls import Call, Outcome
from tidewheel.actors.mail.compose import Stationery
from tidewheel.actors.targets.runner import TaskRunner
from tidewheel.actors.targets.settings import MailTarget
from tidewheel.recipients.addresses import parse_address

_NOTICE = {"id", "target", "job", "error"}


class MailRunner(TaskRunner[MailTarget]):
    async def _perform(self, call: Call) -> Outcome:
        office = self.site.post_office
        assert office, "a config with a mail target has a [mail] table"
        subject, text = f"Tidewheel: message {call.id}", call.payload or b"null"
        payload = msgspec.json.decode(text)
        if isinstance(payload, dict) and payload.keys() == _NOTICE:
            what = f"job {payload['job']}" if payload["job"] else f"target {payload['target']}"
            subject = f"Tidewheel: {what} failed"
        mail = Stationery(office.settings.sender or self.target.mail).compose(
            to=parse_address(self.target.mail),
            subject=self.target.subject or subject,
            text=payload if isinstance(payload, str) else msgspec.json.format(text).decode(),
            key=f"{self.site.identity()} {call.id} {call.edits}",
            now=call.started or call.due,
        )
        verdict = await office.send(mail)
        if verdict.outcome == "sent":
            return Outcome([call], "done")
        # As for any message, delivery is at least once: mail that may have gone is sent again.
        error = f"the mail was not taken: {verdict.detail}"
        return Outcome([call], "refused" if verdict.outcome == "failed" else "retry", error=error)
