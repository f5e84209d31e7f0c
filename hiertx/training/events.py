"""The parts of tensorboardX that write an event file, imported without PyTorch.

tensorboardX imports PyTorch if it is installed, for a type annotation. That takes seconds, and may load a second set
of CUDA libraries into the process.
"""

import sys

__all__ = ["Event", "EventsWriter", "Summary"]

_hiding = "torch" not in sys.modules
if _hiding:
    sys.modules["torch"] = None  # type: ignore[assignment]
try:
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
finally:
    if _hiding:
        del sys.modules["torch"]
