"""The claims of studies, tested on their records."""

from pixeldoubt.reporting.findings.formats import findings_files
from pixeldoubt.reporting.findings.verdicts import Finding, check_metrics, read_findings

__all__ = ["Finding", "check_metrics", "findings_files", "read_findings"]
