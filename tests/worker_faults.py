"""Functions for worker processes to call."""

import os
import signal
import time


def misbehave(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "hang":
        time.sleep(60)
    if how == "memory":
        raise MemoryError("out of memory allocating 9 GB")
    print("noise on standard output")
    return how
