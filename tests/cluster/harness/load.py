"""rowcall-loadtest in the background. A Lab starts it."""

import json
import re

from .process import Process


class Load(Process):
    def requests(self):
        """How many it had made at its last progress line."""
        counts = re.findall(r"([\d,]+) requests$", self.log(), re.MULTILINE)
        return int(counts[-1].replace(",", "")) if counts else 0

    def advance(self, seconds=1):
        """Waits until it has reported new requests that many times, at a report a second."""
        for _ in range(seconds):
            before = self.requests()
            self.wait_for(lambda before=before: self.requests() > before, "more requests")

    def finish(self, status=0):
        """Stops it and returns its report. Status 0 means no failed request and no wrong row."""
        found = self.stop()
        assert found == status, f"{self} exited with {found}:\n{self.output()}\n{self.log()}"
        return json.loads(self.output())
