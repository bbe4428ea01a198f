"""The JSON routes under /api/v1, which the admin socket answers too."""

from functools import partial
from urllib.parse import parse_qs

import msgspec
from msgspec.structs import replace

from gpuward.model.status import EventList, NodeStatus, Recording
from gpuward.outputs.http import Request, Response, Route
from gpuward.outputs.http.paths import EVENTS, RECORDING, STATUS
from gpuward.outputs.view import NodeView

NO_SUCH_RECORDING = {"error": "give ?event=ID, from `recordings` in /api/v1/events"}


def answer(
    view: NodeView, path: str, query: str, *, is_local: bool
) -> NodeStatus | EventList | Recording | None:
    """The answer of one route, or None if the route or the recording does not exist."""
    parameters = {name: values[0] for name, values in parse_qs(query).items()}
    if path == STATUS:
        return view.status(with_trends="trends" in parameters)
    if path == EVENTS:
        return view.events(parameters.get("after", ""))
    if path == RECORDING and (recording := view.recording(parameters.get("event", ""))):
        # Only root may read the kernel's log, and the HTTP port is open to the whole cluster.
        return recording if is_local else replace(recording, kernel_lines=None)
    return None


def routes(view: NodeView) -> dict[str, Route]:
    return {path: partial(_serve, view, path) for path in (STATUS, EVENTS, RECORDING)}


def _serve(view: NodeView, path: str, request: Request) -> Response:
    found = answer(view, path, request.query.decode("latin-1"), is_local=request.is_local)
    body = msgspec.json.encode(found or NO_SUCH_RECORDING)
    return Response(body + b"\n", "application/json", 200 if found else 404)
