"""The words for each of Oclgrind's reports, where it runs in place of a device that cannot be checked."""

import numpy as np
import pytest
from support import kernel

import clmagic

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
COPY, WAIT = "event_t e = async_work_group_copy(t, x + {}, 4, 0);", "wait_group_events(1, &e);"
WORDS = {
    "work-items": "between work-items",
    "copy": "between an asynchronous copy and work-item",
    "add a barrier": "Put barrier(",
    "divergent barrier": "must reach the same barriers",
    "divergent copy": "do not all make this copy",
    "unset": "set them before reading them",
    "atomic": "atomic",
}
CASES = [
    (f"t[i] = i; {BARRIER} y[i] = t[7 - i]; {BARRIER} t[i / 2] = i;", {"work-items", "add a barrier"}),
    ("y[i] = y[7 - i] + 1;", {"work-items"}),
    (f"{COPY.format(0)} t[i] = 1; {WAIT}", {"copy"}),
    (f"if (i < 3) {BARRIER}", {"divergent barrier"}),
    (f"{COPY.format('i % 2')} {WAIT}", {"divergent copy"}),
    ("y[i] = t[i];", {"unset"}),
    ("y[i] = x[i + 8];", set()),
]


@pytest.mark.parametrize(("body", "expected"), CASES, ids=[case[0] for case in CASES])
def test_a_report_gets_just_the_words_that_are_true(only_oclgrind, body, expected):
    launch = kernel("__global const int *x, __global int *y", f"__local int t[8]; {body}").over(8, local=8, check=True)
    with pytest.raises(clmagic.KernelFault) as caught:
        launch(*np.zeros((2, 8), np.int32))
    assert {name for name, words in WORDS.items() if words in str(caught.value)} == expected, str(caught.value)
