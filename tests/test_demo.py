import subprocess
import sys

from matplotlib.image import imread


def test_the_demo_prints_a_table_and_saves_a_plot(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "surveyblend.demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert all(word in run.stdout for word in ("safe_lower", "female", "simulated"))
    assert imread(tmp_path / "surveyblend_demo.png").std() > 0.05


def test_a_fit_does_not_wait_for_arviz_or_matplotlib():
    script = (
        "import sys, surveyblend as sb; survey, panel = sb.datasets.simulate_nhanes_samples(random_state=0); "
        "sb.BlendedRegression('bmi ~ age').fit(sb.stack(probability=survey, panel=panel)).summary(); "
        "print(sorted({'arviz', 'matplotlib', 'xarray'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
