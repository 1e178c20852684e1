"""The `site` command."""

import argparse

from pixeldoubt.common.files import check_writable
from pixeldoubt.reporting.site import write_site


def main(flags: argparse.Namespace) -> None:
    """Write a static site of a folder of results."""
    check_writable(flags.out)
    first_page = write_site(flags.results, flags.reports, flags.out)
    print(f"Site: {first_page}")
