"""The demo project: four small Hub models and some toy training runs, all really computed.

Only the names in `__all__` are public.
"""

from eigenhouse.demo.run import run_demo

__all__ = ["run_demo"]
