"""The tutorials run, and fail a check only where they mean to."""

import os
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
FAILS_A_CHECK = "fails-a-check"  # the tag of a cell that must warn


class ThisPython(KernelSpecManager):
    """An installed "python3" kernel may belong to another environment."""

    def get_kernel_spec(self, kernel_name):
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")


def surprises(notebook, folder):
    """Run it, and describe each cell whose FitWarning, or lack of one, belies its tag."""
    # Local sockets open no port. Their path is limited to about 100 characters, so it is relative.
    manager = AsyncKernelManager(kernel_spec_manager=ThisPython(), transport="ipc", ip="kernel")
    settings = {"IPYTHONDIR": str(folder), "PYTHONWARNINGS": ""}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        client = NotebookClient(notebook, km=manager, timeout=300)
        client.execute(cleanup_kc=True, env=os.environ | settings)
    found = []
    for cell in notebook.cells:
        text = "".join(output.get("text", "") for output in cell.get("outputs", []))
        if ("FitWarning" in text) != (FAILS_A_CHECK in cell.metadata.get("tags", [])):
            found.append(f"{cell.source}\n{text}")
    return found


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorial_runs_and_warns_only_where_it_means_to(path, tmp_path):
    assert surprises(nbformat.read(path, as_version=4), tmp_path) == []


def test_the_tutorials_are_valid_and_stored_without_outputs():
    assert NOTEBOOKS
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        assert not any(cell.get("outputs") for cell in notebook.cells), path.name


def test_the_runner_reports_stray_warnings_missing_ones_and_errors(tmp_path):
    def cell(source, *tags):
        return nbformat.v4.new_code_cell(source, metadata={"tags": list(tags)})

    cells = [
        cell(f"import sys, warnings, posterity; assert sys.prefix == {sys.prefix!r}"),
        cell("warnings.warn('meant', posterity.FitWarning)", FAILS_A_CHECK),
        cell("warnings.warn('stray', posterity.FitWarning)"),
        cell("'missing'", FAILS_A_CHECK),
    ]
    stray, missing = surprises(nbformat.v4.new_notebook(cells=cells), tmp_path)
    assert "FitWarning: stray" in stray
    assert "missing" in missing
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        surprises(nbformat.v4.new_notebook(cells=[cell("1 / 0")]), tmp_path)
