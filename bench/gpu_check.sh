#!/usr/bin/env bash
# Everything that needs a real GPU: parity tests, compute-sanitizer, and the benchmark.
#
#   bench/gpu_check.sh stage [DATA]   where there is a network: put wheels, and crops of real scans, in staged/
#   bench/gpu_check.sh [OUT]          on the GPU machine, offline: needs CuPy, SciPy, scikit-image and -learn, h5py, typer, pytest
set -uo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" = stage ]; then
    python -m pip download --no-deps --only-binary :all: --python-version "${PYTHON_VERSION:-3.12}" \
        --platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 -d staged/wheels \
        "cucim-cu${CUDA_MAJOR:-13}" bkeccl isal jinja2 lazy_loader markupsafe nibabel psutil pydicom threadpoolctl || exit
    for scan in ${2:+ct/4dlung-113.nii.gz ct/lidc-0306.nii.gz vessels/dsa-aneurysm.nii.gz vessels/mra-head.nii.gz}; do
        mkdir -p "staged/data/$(dirname "$scan")" && install -m 644 "$2/$scan" "staged/data/$scan" || exit
    done
    du -sh staged
    exit
fi

out=${1:-gpu-check}
site=$(mktemp -d)
mkdir -p "$out"
for wheel in staged/wheels/*.whl; do [ -e "$wheel" ] && python -m zipfile -e "$wheel" "$site"; done
cp -r gpucad "$site/" && cp -r kernels "$site/gpucad/"
export PYTHONPATH="$site:$PWD/tests" PYTHONSAFEPATH=1
failed=0
step() {
    echo "== $1"
    "${@:2}" > "$out/$1.log" 2>&1 || { failed=1; echo FAILED; }
    tail -n 45 "$out/$1.log"
}
tests=(python -m pytest -q -o pythonpath= -p no:cacheprovider)

python -c "import gpucad.backends as b; print(b.get_backend('cuda').describe())" || exit
step doctor python -m gpucad doctor --backend cuda
step parity "${tests[@]}" tests/backends/test_operations.py tests/calcium/test_scoring.py tests/calcium/test_pipeline.py \
    tests/vessels/test_measuring.py tests/learn/test_classifiers.py -k "cuda or identical or backends"
for tool in memcheck racecheck; do
    if command -v compute-sanitizer > /dev/null; then
        step "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 "${tests[@]}" tests/backends/test_operations.py -k "cuda or identical"
    else
        echo "== $tool: not run, since compute-sanitizer is not installed"
    fi
done
step bench python -m gpucad bench --backend cuda --peers
if [ -d staged/data ]; then
    step bench-real python -m gpucad bench --backend cuda --peers $(printf -- '--ct %s ' staged/data/ct/*) $(printf -- '--angiogram %s ' staged/data/vessels/*)
fi
exit $failed
