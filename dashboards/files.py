"""Every generated dashboard, rule file and page, and where it goes."""

from pathlib import Path

from alerts import routing, runbooks
from alerts.groups import GROUPS
from alerts.rule import rule_file
from dashboards import agent, fleet, node, workloads
from dashboards.board import as_json

ROOT = Path(__file__).resolve().parent.parent
CHART = Path("deploy/helm/gpuward/files")
DASHBOARD_FOLDERS = (Path("dashboards/json"), CHART / "dashboards")
RULE_FOLDERS = (Path("alerts/rules"), CHART / "rules")
ROUTING_BY_NEED = Path("alerts/alertmanager-by-need.yaml")
RUNBOOKS_PAGE = Path("agent/gpuward/outputs/http/runbooks.html")


def wanted() -> dict[Path, str]:
    """What each generated file should hold, by its path in the repository."""
    files: dict[Path, str] = {
        ROUTING_BY_NEED: routing.by_need(),
        RUNBOOKS_PAGE: runbooks.page((ROOT / "docs/runbooks.md").read_text("utf-8")),
    }
    for module in (fleet, node, workloads, agent):
        board = module.dashboard().build()
        files |= {folder / f"{board.uid}.json": as_json(board) for folder in DASHBOARD_FOLDERS}
    for name, rules in GROUPS.items():
        files |= {folder / f"{name}.yaml": rule_file(name, rules) for folder in RULE_FOLDERS}
    return files


def _present(root: Path) -> dict[Path, str]:
    """What the files hold now. Only those named like ours count: users may add their own."""
    patterns = [f"{folder}/gpuward-*" for folder in (*DASHBOARD_FOLDERS, *RULE_FOLDERS)]
    return {
        path.relative_to(root): path.read_text("utf-8")
        for pattern in (*patterns, str(ROUTING_BY_NEED), str(RUNBOOKS_PAGE))
        for path in root.glob(pattern)
    }


def outdated(root: Path) -> list[Path]:
    """The files that are missing, changed or left over."""
    return sorted({path for path, _ in wanted().items() ^ _present(root).items()})


def write(root: Path) -> None:
    files = wanted()
    for path in _present(root).keys() - files.keys():
        (root / path).unlink()
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, "utf-8")
