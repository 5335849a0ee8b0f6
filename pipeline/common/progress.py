"""Progress bars."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """A tqdm bar with a thread lock. tqdm's default is a named semaphore, which a killed worker would leak."""


ProgressBar.set_lock(threading.RLock())
