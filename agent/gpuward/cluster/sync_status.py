"""What is wrong between the agent and the API server, in words."""

from gpuward.cluster import names
from gpuward.cluster.api_types import FORBIDDEN, NOT_FOUND, ApiError, Json
from gpuward.cluster.writer import Claim
from gpuward.model.problems import Problem, ProblemCode


def describe(
    name: str,
    node: Json | None,
    error: ApiError | None,
    failing: dict[str, ApiError],
    rival: Claim | None,
) -> list[Problem]:
    """`error` is the last pass's. `failing` has those of the paths that cannot be followed."""
    error = error or failing.get(names.NODES_PATH)
    texts = []
    if error:
        texts.append(f"Cannot update Node {name}, still trying: {error}{_fix(error, node)}")
    is_cut_off = error is not None and error.status in (0, 401)  # That says it for them all.
    if not is_cut_off:
        texts += [
            f"Cannot watch {path}, still trying: {its}"
            for path, its in failing.items()
            if str(its) != str(error)
        ]
    problems = [Problem("kubernetes", ProblemCode.API_FAILING, text) for text in texts]
    if rival:
        where = f" on the host or pod {rival.host}," if rival.host else ""
        text = (
            f"Another agent,{where} with a state folder of its own and the namespace "
            f"{rival.namespace}, is writing to Node {name}. So this one does not write, and takes "
            "over only if that one stops answering. Stop one of them, or check their `node`"
        )
        problems.append(Problem("kubernetes", ProblemCode.ANOTHER_WRITER, text))
    return problems


def _fix(error: ApiError, node: Json | None) -> str:
    if error.status == FORBIDDEN:
        return "; docs/security.md lists what the agent may do"
    if error.status == NOT_FOUND and node is None:
        return "; set `node` or $NODE_NAME to this Node's name"
    return ""
