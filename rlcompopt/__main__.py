import sys

from rlcompopt.cli.main import main

sys.exit(main())
