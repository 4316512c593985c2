import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

pytestmark = pytest.mark.slow

MORE = """
from branchwise import asearch
import asyncio
evaluate = lambda node: asyncio.run(asyncio.sleep(0, 1))
await asearch("<img src=x onerror=alert(1)>", lambda node: [], evaluate)
"""


def test_the_notebook_runs_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "jupyter"))
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(MORE))
    NotebookClient(notebook).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    (progress,), (result,), (front,), (hostile,) = ([o.data for o in each] for each in outputs)
    assert progress["text/plain"].startswith("best 69 · 31 of 31 nodes")
    assert result["text/plain"].startswith("Stopped after 31 nodes")
    assert all(part in result["text/html"] for part in ("Best: 69", "★ 69", "weight 15", "└─"))
    assert front["text/plain"].startswith("[(['rope', 'stove', 'tent', 'water'], 69.0, 15.0)")
    assert "Best: 1" in hostile["text/html"]
    assert "&lt;img" in hostile["text/html"]
    assert "<img" not in hostile["text/html"]
