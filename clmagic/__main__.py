"""`python -m clmagic doctor`"""

from __future__ import annotations

import argparse
import sys


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m clmagic", description="An OpenCL kernel lab for Jupyter.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="say what is installed, what is missing, and how to mend it")
    parser.parse_args()
    from clmagic.guard.doctor import examine

    checkup = examine()
    print(checkup)
    return 0 if checkup.healthy else 1


if __name__ == "__main__":
    sys.exit(main())
