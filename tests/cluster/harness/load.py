"""rowcall-loadtest in the background. A Lab starts it."""

import json
import re

from .process import PATIENCE, Process


class Load(Process):
    def _counts(self):
        counts = re.findall(r"([\d,]+) requests$", self.log(), re.MULTILINE)
        return [int(count.replace(",", "")) for count in counts]

    def requests(self):
        """How many it had made at its last progress line."""
        return max(self._counts(), default=0)

    def reports(self):
        """How many of its progress lines, one a second, have shown new requests."""
        return len(set(self._counts()) - {0})

    def advance(self, seconds=1, since=None):
        """Waits for that many more reports() than now, or than `since`."""
        goal = (self.reports() if since is None else since) + seconds
        self.wait_for(lambda: self.reports() >= goal, "more requests", PATIENCE + seconds)

    def finish(self, status=0):
        """Stops it and returns its report. Status 0 means no failed request and no wrong row."""
        found = self.stop()
        assert found == status, f"{self} exited with {found}:\n{self.output()[:600]}\n{self.log()}"
        return json.loads(self.output())
