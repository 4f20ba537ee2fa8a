"""The example notebook, run in a real kernel."""

import nbclient
import nbformat
from support.helpers import REPOSITORY_ROOT


def test_notebook_runs_and_displays_its_maps_and_results(db, dsn, monkeypatch, tmp_path):
    monkeypatch.setenv("PGDBSCAN_DSN", dsn)
    notebook = nbformat.read(REPOSITORY_ROOT / "examples" / "notebook.ipynb", as_version=4)
    check = "assert (places.join(result.to_frame(), on='id').cluster_id.isna() == (places.cluster < 0)).all()"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120)
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output for output in outputs) == 3
    assert any("Madrid" in output.get("text/html", "") for output in outputs)
