"""What a user installs."""

import shutil
import subprocess
import sys
import zipfile

from tests.support.documents import ROOT

PACKAGES = ("cli", "demo", "ingest", "reports", "sql", "warehouse")


def test_the_wheel_holds_every_source_file_and_claims_one_name(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"eigenhouse/{p.relative_to(source).as_posix()}" for p in source.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
