"""What the user is told while kernels compile."""

import numpy as np
from numba import njit

from offtrail.kernels.compiling import ANNOUNCEMENT, announcing_compilation


def kernel_in(module):
    def total(values):
        return values[0] + values[1]

    total.__module__ = module
    return njit(total)


def test_our_compiling_is_announced_once_and_the_users_own_never(capsys):
    compiled_before = kernel_in("offtrail.kernels")
    compiled_before(np.ones(2))
    with announcing_compilation():
        compiled_before(np.ones(2))
        kernel_in("__main__")(np.ones(2))
        assert not capsys.readouterr().err
        kernel_in("offtrail.kernels")(np.ones(2))
        kernel_in("offtrail.kernels")(np.ones(2))
    assert capsys.readouterr().err == ANNOUNCEMENT + "\n"
