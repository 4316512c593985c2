"""Start the hooks in a Python process, and then load the `sitecustomize` that this one hides.

This file is valid in every version of Python, since a check may start any.
"""

import os
import sys

_here, _this = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
try:
    if sys.hexversion >= 0x03070000:
        __import__("branchwise_hooks.python_startup").python_startup.start()
finally:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
# If there is no other, `site` ignores the ImportError, as it does without the hooks.
__import__(__name__)
