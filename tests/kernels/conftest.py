import pytest

from onnxruntime_ep_onednn import _native


@pytest.fixture
def force():
    """Makes a kernel run every product that it accepts, in sessions that the test then opens."""
    yield _native.force_kernel
    _native.force_kernel("")


@pytest.fixture
def imagine_threads():
    """Has the sessions that the test then opens planned for so many threads."""
    yield _native.imagine_threads
    _native.imagine_threads(0)


@pytest.fixture
def without_masks():
    """Leaves small planes to the other kernels, in sessions that the test then opens."""
    _native.avoid_masks(True)
    yield
    _native.avoid_masks(False)
