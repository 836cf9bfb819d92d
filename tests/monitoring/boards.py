import json

from tests.processes import ROOT

FILES = ROOT / "deploy/helm/trainrate/files"
BOARDS = {path.stem: json.loads(path.read_text()) for path in FILES.glob("dashboards/*.json")}
