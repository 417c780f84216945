import ctypes

import pytest

from edge import targets
from edge.errors import DeviceError
from edge.sim import debian
from edge.sim.gpu import oclgrind


@pytest.fixture(scope="session")
def opencl():
    """The target whose kernels run on this machine's OpenCL device: a GPU if there is one, or else PoCL."""
    platforms = ctypes.c_uint()
    try:
        ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(platforms))
    except OSError:
        pytest.skip("there is no OpenCL loader: apt-get install pocl-opencl-icd")
    if not platforms.value:
        pytest.skip("there is no OpenCL driver: apt-get install pocl-opencl-icd")
    return targets.load("host-opencl")


def require(find):
    try:
        find()
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture
def has_oclgrind():
    require(oclgrind.library)


@pytest.fixture
def has_debian():
    require(debian.mirror)
