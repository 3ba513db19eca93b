import threading
import warnings

import pytest

from posterity import FitWarning


@pytest.fixture(autouse=True)
def no_other_thread_silences_fit_warnings(monkeypatch):
    """Filters belong to the process, so two threads inside `catch_warnings` can leave one set."""
    simplefilter, own_thread = warnings.simplefilter, threading.get_ident()

    def guarded(action, category=Warning, *args, **kwargs):
        if action == "ignore" and issubclass(FitWarning, category):
            assert threading.get_ident() == own_thread, "a worker thread switched warnings off"
        simplefilter(action, category, *args, **kwargs)

    monkeypatch.setattr(warnings, "simplefilter", guarded)
