import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pyopencl as cl
import pytest
from support import intel_environment, kernel

import clmagic
from clmagic import DeviceError
from clmagic.runtime.session import Session

LAUNCH = """
import clmagic, numpy as np
x = np.zeros(1, np.int32)
clmagic.build("__kernel void k(__global int *x) { *x = 7; }").kernels["k"].over(1)(x)
print(x[0])
"""
# As on a machine with no driver: pyopencl's loader finds the embedded PoCL through this variable.
NO_DRIVER = "import os, pyopencl; os.environ['PYOPENCL_HOME'] = os.environ['OCL_ICD_VENDORS']\n"


def python(code, **environment):
    variables = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    return subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=120)


def test_listing_by_kind_and_platform(cpus):
    assert clmagic.devices("CPU", "portable")[:2] == cpus
    assert clmagic.devices("accelerator") == clmagic.devices(platform="no such") == []
    assert len({device.cl for device in clmagic.devices()}) == len(clmagic.devices())
    assert cpus[0].name == cpus[1].name and cpus[0].label != cpus[1].label
    with pytest.raises(DeviceError, match="`cpu`, `gpu`"):
        clmagic.devices("fpga")


def test_selectors(cpus):
    one, two = (clmagic.devices().index(device) for device in cpus)
    for selector in (two, str(two), cpus[1], cpus[1].cl, cpus[1].label.upper()):
        assert clmagic.use(selector).devices == [cpus[1]]
    assert clmagic.use(f"{two}, {one}").devices == cpus[::-1]
    assert clmagic.use("all").devices == [device for device in clmagic.devices() if device.kind != "simulator"]
    assert clmagic.use("cpu").device.kind == "cpu"
    assert clmagic.current().queue.context == clmagic.current().context


@pytest.mark.parametrize("selector", [99, -1, "voodoo", "", True, 1.5, "0,voodoo"])
def test_a_wrong_selector_lists_the_devices_and_changes_nothing(selector, cpus):
    with pytest.raises(DeviceError, match="The devices are"):
        clmagic.use(selector)
    assert clmagic.current().devices == [cpus[0]]


def test_kernels_follow_the_device_unless_built_for_another(cpus):
    x = np.zeros(1, np.int32)
    free, pinned = kernel("__global int *x", "*x += 1;"), kernel("__global int *x", "*x += 2;", device=cpus[1])
    assert [k.over(1)(x).device for k in (free, pinned)] == cpus
    clmagic.use(cpus[1])
    assert free.over(1)(x).device == cpus[1]
    clmagic.use(cpus[0])
    assert pinned.over(1)(x).device == cpus[0]
    assert x[0] == 6


@pytest.mark.gpu
def test_a_gpu_is_the_default_and_is_listed_once(gpu):
    assert clmagic.use(None).device.kind == "gpu"
    assert len({device.cl.int_ptr for device in clmagic.devices()}) == len(clmagic.devices())


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"CLMAGIC_DEVICE": "basic"}, "basic"),
        ({"PYOPENCL_CTX": "portable:basic"}, "basic"),
        ({"CLMAGIC_DEVICE": "voodoo"}, "CLMAGIC_DEVICE is wrong"),
    ],
)
@pytest.mark.pocl
def test_the_environment_chooses_the_default(environment, expected):
    done = python("import clmagic; print(clmagic.current().device.name)", POCL_DEVICES="pthread basic", **environment)
    assert expected in done.stdout + done.stderr


def test_no_driver_gets_the_mend(tmp_path):
    done = python(NO_DRIVER + LAUNCH, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=None)
    assert "DeviceError: PoCL is installed" in done.stderr and "OCL_ICD_VENDORS is set" in done.stderr
    absent = "import sys; sys.modules['pocl_binary_distribution'] = None\n"
    done = python(NO_DRIVER + absent + LAUNCH, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=None)
    assert "DeviceError: No OpenCL driver was found.\nInstall one:" in done.stderr
    doctor = "import sys; from clmagic.__main__ import main; sys.argv[1:] = ['doctor']; sys.exit(main())"
    done = python(NO_DRIVER + doctor, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=None)
    assert done.returncode == 1
    assert "apt install pocl-opencl-icd" in done.stdout and "pip install pocl" not in done.stdout


def test_the_driver_that_pip_brings_works_by_itself_on_this_processor(tmp_path):
    code = f"{LAUNCH}print(clmagic.current().device.driver)"
    done = python(code, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=None, CLMAGIC_DEVICE=None)
    assert (done.stdout, done.stderr) == ("7\n3.0-rc2\n", "")


def test_workers_find_a_driver_that_a_relative_path_names():
    environment = intel_environment()
    done = python(LAUNCH, **environment | {"OCL_ICD_VENDORS": os.path.relpath(environment["OCL_ICD_VENDORS"])})
    assert (done.stdout, done.stderr) == ("7\n", "")


def test_the_loader_that_windows_has_is_told_of_intels_runtime_in_workers_too(tmp_path):
    """Wine cannot show this, since all its processes are elevated. Intel's package has that loader for Linux too."""
    folder = intel_environment()["LD_LIBRARY_PATH"]
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": None, "CLMAGIC_DEVICE": None}
    environment = {"LD_LIBRARY_PATH": folder, "LD_PRELOAD": f"{folder}/libOpenCL.so.1", **hidden}
    assert python("import clmagic; print(clmagic.devices())", **environment).stdout == "[]\n"
    found = f"from clmagic.runtime import embedded; embedded.intel_library = lambda: '{folder}/libintelocl.so'"
    done = python(f"{found}{LAUNCH}print(clmagic.current().device.vendor)", **environment)
    assert (done.stdout, done.stderr) == ("7\nIntel(R) Corporation\n", "")


@pytest.mark.pocl
def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = python(LAUNCH, POCL_CACHE_DIR=str(tmp_path / "file" / "cache"), CLMAGIC_DEVICE="cpu")
    assert "DeviceError: PoCL cannot write to its cache folder" in done.stderr


@pytest.mark.pocl
def test_a_cache_folder_that_fills_up_is_named_and_aborts_nothing(tmp_path):
    code = """
import resource
k = clmagic.build("__kernel void k(__global int *x) { x[get_global_id(0)] = 1; }").kernels["k"]
k.over(1)(x)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
for attempt in (lambda: k.over(3, guard="never")(np.zeros(3, np.int32)), lambda: clmagic.build("// new")):
    try:
        attempt()
    except clmagic.DeviceError as error:
        print(error)
"""
    done = python(LAUNCH + code, POCL_CACHE_DIR=str(tmp_path), CLMAGIC_DEVICE="cpu")
    assert (done.returncode, done.stdout.count("cannot write to its cache folder")) == (0, 2)


def test_queues_and_resets_leave_nothing_behind(cpus, shell):
    def count():
        gc.collect()
        return sum(isinstance(each, Session) for each in gc.get_objects()), threading.active_count()

    k = kernel("__global volatile int *x", "for (int j = 0; j < 999999; j++) x[i] += 1;")
    x, context = clmagic.ClArray.zeros(1, np.int32), clmagic.current().context
    for turn in range(16):
        if turn == 4:
            before = count()
        k.over(1, device=cl.CommandQueue(context), guard="never")(x)
    assert x[0] == 16 * 999999 and count()[0] <= before[0]
    for _ in range(5):
        shell.run("%cl_device --reset")
        k.over(1, guard="never")(np.zeros(1, np.int32))
    assert all(map(int.__le__, count(), (before[0] + 1, before[1] + 1)))


@pytest.mark.parametrize("mode", ["auto", "never"])
@pytest.mark.pocl
def test_no_linker_gets_the_mend_and_no_abort(tmp_path, mode):
    code = f"import clmagic; clmagic.settings.guard = {mode!r}\n{LAUNCH}"
    done = python(code, PATH=str(tmp_path), POCL_CACHE_DIR=str(tmp_path), CLMAGIC_DEVICE="cpu")
    assert done.returncode == 1
    assert "apt install gcc libc6-dev" in done.stderr


def test_a_driver_that_aborts_is_contained(tmp_path):
    shutil.copy(shutil.which("false"), tmp_path / "ld")
    done = python(LAUNCH, PATH=str(tmp_path), POCL_CACHE_DIR=str(tmp_path), CLMAGIC_DEVICE="cpu")
    assert done.returncode == 1 or done.stdout == "7\n"  # a PoCL that has its linker built in is not troubled
    assert done.stdout or "apt install gcc libc6-dev" in done.stderr


@pytest.mark.pocl
def test_a_script_can_end_with_work_under_way():
    code = """
import clmagic, pyopencl as cl
k = clmagic.build("__kernel void k(__global volatile float *x) { for (int j = 0; j < 99; j++) x[get_global_id(0)]++; }")
x, y = clmagic.ClArray.zeros(1 << 20), clmagic.ClArray.zeros(1 << 20)
y.upload(blocking=False, wait_for=[cl.UserEvent(clmagic.current().context)])
for _ in range(5):
    k.kernels["k"].over(x.size)(x)
"""
    done = python(code)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_doctor_tries_each_device(shell):
    report = shell.run("%cl_doctor").text
    assert report.count("built and ran a kernel") == len(clmagic.devices())
    assert "problem" not in report


def _launch_in_child(launch, results):
    try:
        launch(np.zeros(1, np.int32))
    except DeviceError as error:
        results.put(str(error))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_fork_is_an_error_and_no_hang(guard):
    launch, forking = kernel("__global int *x", "*x = 1;").over(1), multiprocessing.get_context("fork")
    launch(np.zeros(1, np.int32))
    results = forking.Queue()
    child = forking.Process(target=_launch_in_child, args=(launch, results))
    child.start()
    assert "'spawn'" in results.get(timeout=60)
    child.join()
    assert launch(np.zeros(1, np.int32)).kernel > 0


def test_reset_opens_a_new_context_and_arrays_follow(device, shell):
    clmagic.use(device)
    k, x = kernel("__global int *x", "*x += 1;"), clmagic.ClArray.zeros(1, np.int32)
    k.over(1, guard="never")(x)
    before = clmagic.current().context
    shell.run("%cl_device --reset")
    k.over(1, guard="never")(x)
    assert (x[0], clmagic.current().device) == (2, device)
    assert clmagic.current().context != before


def test_loading_the_extension_does_not_touch_opencl():
    code = "from IPython import InteractiveShell as S; S.instance().run_cell('%load_ext clmagic'); import sys"
    assert python(code + "; print('clmagic' in sys.modules, 'pyopencl' in sys.modules)").stdout == "True False\n"
