import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.lab import ROOT, Run
from tests.support.simulations import write_waves

pytestmark = pytest.mark.slow


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_brings_recipes_templates_and_the_sample(tmp_path, source):
    copy, home, env = tmp_path / "copy", tmp_path / "home", tmp_path / "env"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)  # by way of the sdist
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm copy"):
            call("git", *words.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    venv.create(env)
    # The dependencies are borrowed. A path in a .pth file brings no .pth files of its own, so not this checkout.
    (next(env.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(
        env / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--ignore-installed",
        package,
    )
    shutil.rmtree(copy)
    home.mkdir()
    assert call(env / "bin/python", "-c", "import eddyform; print(eddyform.__file__)", cwd=home).startswith(str(env))
    call(env / "bin/eddyform", "train", "--hp", "quickstart", "--testrun", "--stage_id", "x", cwd=home)
    assert (Run(home / "outputs/quickstart/x").root / "report.html").is_file()
    call(env / "bin/eddyform", "init", write_waves(tmp_path / "waves"), cwd=home)
    assert "simulation_dataset" in (home / "waves.yaml").read_text()


def test_upt_gino_and_gns_need_no_compiler_and_no_compiled_extension(tmp_path):
    code = """
import sys
sys.modules |= dict.fromkeys(("torch_scatter", "torch_cluster", "torch_sparse", "pyg_lib", "open3d"))
import eddyform
for arguments in (["quickstart"], ["flow_models", "vars.model=gino"], ["particles_gns"]):
    assert eddyform.main(["train", "--testrun", "--accelerator", "cpu", "--hp", *arguments]) == 0
"""
    call(sys.executable, "-c", code, cwd=tmp_path, env={"PATH": str(tmp_path), "HOME": str(tmp_path)})
    assert [Run(root).yaml("status.yaml")["state"] for root in tmp_path.glob("outputs/*/*")] == ["finished"] * 3
