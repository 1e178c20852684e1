"""The claims of studies, tested on their records."""

from pixeldoubt.reporting.findings.formats import findings_files
from pixeldoubt.reporting.findings.verdicts import Finding, read_findings

__all__ = ["Finding", "findings_files", "read_findings"]
