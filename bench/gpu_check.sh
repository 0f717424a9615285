#!/usr/bin/env bash
# Everything that needs a real GPU.
#
#   bench/gpu_check.sh stage [DATA]      where there is a network: put wheels, and four real scans, in staged/
#   bench/gpu_check.sh [OUT] [STEP...]   on the GPU machine, offline. By default every step, with its output in OUT/log
#
# That machine needs CuPy, SciPy, scikit-image, scikit-learn, h5py, matplotlib, Jinja2, filelock, typer and pytest.
set -uo pipefail
cd "$(dirname "$0")/.."

STEPS=(doctor tests races demo batch memcheck initcheck bench real)
WHEELS=("cucim-cu${CUDA_MAJOR:-13}==26.10.0" bkeccl==0.1.0 chardet==7.8.0 isal==1.9.1 nibabel==5.5.0 pydicom==3.0.2)
SCANS=(ct/4dlung-113.nii.gz ct/lidc-0306.nii.gz vessels/dsa-aneurysm.nii.gz vessels/mra-head.nii.gz)
KERNEL_TESTS=(tests/backends/test_operations.py tests/calcium/test_on_the_device.py tests/vessels/test_measuring.py)
OTHER_TESTS=(tests/calcium/test_marks.py tests/calcium/test_scoring.py tests/learn/test_classifiers.py
    tests/learn/test_trees.py tests/version1/test_version1.py tests/vessels/test_masks.py)

if [ "${1:-}" = stage ]; then
    rm -rf staged/wheels
    python -m pip download --no-deps --only-binary :all: --python-version "${PYTHON_VERSION:-3.12}" \
        --platform manylinux_2_28_x86_64 --platform manylinux_2_17_x86_64 -d staged/wheels "${WHEELS[@]}" || exit
    for scan in ${2:+"${SCANS[@]}"}; do
        install -D -m 644 "$2/$scan" "staged/data/$scan" || exit
    done
    du -sh staged
    exit
fi

out=${1:-gpu-check}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" "$work/site"
for wheel in staged/wheels/*.whl; do [ -e "$wheel" ] && python -m zipfile -e "$wheel" "$work/site"; done
cp -r gpucad bench "$work/site/" && cp -r kernels "$work/site/gpucad/"
export PYTHONPATH="$work/site:$PWD/tests${PYTHONPATH:+:$PYTHONPATH}" PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1
pytest=(python -m pytest -q -o pythonpath= -p no:cacheprovider -m gpu)

gpucad() { python -m gpucad "$@"; }

# CuPy's pool hands out pieces of large blocks, and used ones again, which hides overruns and unset memory.
sanitize() {
    compute-sanitizer --tool "$1" --error-exitcode 1 "${pytest[@]}" -p bench.without_pool "${KERNEL_TESTS[@]}"
}

timed() {
    gpucad bench --backend cuda --peers --json "$out/$1.json" "${@:2}" && python -m bench.gpu_targets "$out/$1.json"
}

step_doctor() { gpucad doctor --backend cuda; }
step_tests() { "${pytest[@]}" "${KERNEL_TESTS[@]}" "${OTHER_TESTS[@]}"; }
step_races() { python -m bench.races ${RACES:-}; }
step_demo() { gpucad demo -o "$work/demo" --backend cuda; }
step_batch() { python -m bench.gpu_batch "$work/batch" ${BATCH:-}; }
step_memcheck() { sanitize memcheck; }
step_initcheck() { sanitize initcheck; }
step_bench() { timed bench; }
step_real() {
    [ -d staged/data ] || { echo "No scans are staged."; return 1; }
    timed real $(printf -- '--ct %s ' staged/data/ct/*) $(printf -- '--angiogram %s ' staged/data/vessels/*)
}

# Without this, the tests would fall back on emulation, and pass.
python -c "from gpucad.backends import get_backend; print(get_backend('cuda').describe())" | tee -a "$out/log" || exit
[ $# -gt 1 ] && STEPS=("${@:2}")
failed=()
for step in "${STEPS[@]}"; do
    echo "== $step" | tee -a "$out/log"
    "step_$step" 2>&1 | tee -a "$out/log" | tail -n 30 || failed+=("$step")
done
echo "Failed: ${failed[*]:-none}, after $SECONDS s" | tee -a "$out/log"
[ ${#failed[@]} = 0 ]
