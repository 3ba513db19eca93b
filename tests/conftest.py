import threading
import warnings

import pytest

from posterity import FitWarning


@pytest.fixture(autouse=True)
def no_other_thread_silences_fit_warnings(monkeypatch):
    """Filters belong to the process, so two threads inside `catch_warnings` can leave one set."""
    filterwarnings, simplefilter = warnings.filterwarnings, warnings.simplefilter
    own_thread = threading.get_ident()

    def guard(action, category):
        if action == "ignore" and issubclass(FitWarning, category):
            assert threading.get_ident() == own_thread, "a worker thread switched warnings off"

    def guarded(action, message="", category=Warning, *args, **kwargs):
        if not message:
            guard(action, category)
        filterwarnings(action, message, category, *args, **kwargs)

    def guarded_simply(action, category=Warning, *args, **kwargs):
        guard(action, category)
        simplefilter(action, category, *args, **kwargs)

    monkeypatch.setattr(warnings, "filterwarnings", guarded)
    monkeypatch.setattr(warnings, "simplefilter", guarded_simply)
