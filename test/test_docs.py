import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_example_runs(data, yolo11n, tmp_path, monkeypatch, capsys):
    shutil.copyfile(data / "video/highway.mp4", tmp_path / "drive.mp4")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEGMAN_MODELS", str(yolo11n.parent))
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/usage.md").read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.splitlines()[-1].split()[1:] == ["nominal", "True"]
