"""pixeldoubt site"""

import argparse

from pixeldoubt.common.files import check_writable
from pixeldoubt.reporting.site import write_site


def main(flags: argparse.Namespace) -> None:
    check_writable(flags.out)
    print(f"Site: {write_site(flags.results, flags.reports, flags.out)}")
