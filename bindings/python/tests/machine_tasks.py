"""Work for other processes, which keep their own records of what they used and when."""

import os
import signal
import time

import slotwise
from support import PATIENCE, note

SHARES = {0.25: "1/4", 0.5: "1/2", 1: "1", "6000MiB": "1/4", "18000MiB": "3/4"}
AMOUNTS = list(SHARES)


def work(log, name, *, dies=False):
    amount, pid = AMOUNTS[name % len(AMOUNTS)], os.getpid()
    with slotwise.lease({"gpu": amount}, timeout=PATIENCE) as lease:
        on = lease.environment()["CUDA_VISIBLE_DEVICES"].split(",")
        note(log, event="start", name=name, pid=pid, on=on, share=SHARES[amount])
        time.sleep(0.02)
        if dies:
            note(log, event="death", pid=pid)
            os.kill(pid, signal.SIGKILL)
        note(log, event="stop", name=name, pid=pid)
    return name


def study(log, journal, trials):
    import optuna

    backend = optuna.storages.journal.JournalFileBackend(str(journal))
    storage = optuna.storages.JournalStorage(backend)
    found = optuna.create_study(study_name="sweep", storage=storage, load_if_exists=True)
    found.optimize(lambda trial: work(log, trial.number), n_trials=trials, n_jobs=2)
    return found
