import threading
import warnings

import pytest

from posterity import FitWarning


@pytest.fixture(autouse=True)
def no_other_thread_silences_fit_warnings(monkeypatch):
    """Filters belong to the process, so two threads inside `catch_warnings` can leave one set."""
    filterwarnings, own_thread = warnings.filterwarnings, threading.get_ident()

    def guarded(action, message="", category=Warning, module="", lineno=0, append=False):
        if action == "ignore" and not message and issubclass(FitWarning, category):
            assert threading.get_ident() == own_thread, "a worker thread switched warnings off"
        filterwarnings(action, message, category, module, lineno, append)

    def guarded_simply(action, category=Warning, lineno=0, append=False):
        guarded(action, "", category, "", lineno, append)

    monkeypatch.setattr(warnings, "filterwarnings", guarded)
    monkeypatch.setattr(warnings, "simplefilter", guarded_simply)
