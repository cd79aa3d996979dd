"""The core below DetectionMetrics, for a machine that lacks its base class from torchmetrics."""

from torchdetmetrics.analysis.checks import checked_results
from torchdetmetrics.analysis.results import summarize
from torchdetmetrics.session.configure import new_accumulator


class BareMetric:
    def __init__(self, **options):
        self._accumulator = new_accumulator(options, "BareMetric")
        self.update = self._accumulator.add

    def compute(self):
        return summarize(checked_results(self._accumulator.matches(sync=True), self._accumulator.settings))
