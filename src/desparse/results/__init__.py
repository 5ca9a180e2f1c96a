"""Results: intervals, tests, adjustments, and their stored form."""

from desparse.results.fit_result import FitResult
from desparse.results.inference import Inference
from desparse.results.meta_analysis import SiteComparison
from desparse.results.wald import AcrossResponses

__all__ = ["AcrossResponses", "FitResult", "Inference", "SiteComparison"]
