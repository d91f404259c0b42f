import subprocess
import sys


def test_fitting_loads_neither_plotting_nor_scikit_learn():
    script = (
        "import sys, orthostat as o; o.cate('Y ~ T | X1', o.simulate()).summary(); "
        "print({'matplotlib', 'sklearn', 'dask'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
