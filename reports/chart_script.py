"""Vega, Vega-Lite and Vega-Embed as one script, which every page of a report shares."""

import functools
import re
import subprocess
import sys
from importlib import metadata

CHART_SCRIPT = f"assets/vega-{re.sub('[^a-z0-9]', '-', metadata.version('vl-convert-python'))}.js"
_BUNDLE = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"


@functools.cache
def chart_script() -> bytes:
    """Bundling takes seconds and holds Python's lock, so another process does it while pages are written."""
    if sys.executable:
        ran = subprocess.run([sys.executable, "-P", "-c", _BUNDLE], capture_output=True, check=False)
        if ran.returncode == 0:
            return ran.stdout
    import vl_convert

    return vl_convert.javascript_bundle().encode()  # type: ignore[call-arg]  # its stub lacks the default
