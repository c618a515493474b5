"""Python runs this at its start, in the processes that descend from `python -m kiln.dropins`."""

import importlib.machinery
import importlib.util
import os
import sys

if importlib.util.find_spec("kiln") is not None:  # It may be another environment's Python.
    import kiln.dropins

    kiln.dropins.install()

# The system's own `sitecustomize`, which this one hides, still runs.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec(__name__, _others)
if _hidden is not None and _hidden.loader is not None:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
