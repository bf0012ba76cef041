"""Looking at a fresh interpreter."""

import subprocess
import sys


def modules_loaded_by(code):
    script = f"import sys, regionfeat\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    )
