"""Statistics, tables, figures and an HTML page from run folders. Nothing here loads a checkpoint."""

from offtrail.reports.comparison import Comparison, Group, Method, compare
from offtrail.reports.runs import RunRecord, load_runs
from offtrail.reports.writing import report

__all__ = ["Comparison", "Group", "Method", "RunRecord", "compare", "load_runs", "report"]
