"""python rlcompopt/eval_local.py --args_path RUN"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Run as a script, this folder comes first on the path, where its modules would shadow other packages.
    package = Path(__file__).resolve().parent
    sys.path[:] = [str(package.parent), *(entry for entry in sys.path if Path(entry).resolve() != package)]

    from rlcompopt.cli.run_evaluation import evaluate_run

    sys.exit(evaluate_run())
