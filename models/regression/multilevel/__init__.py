"""How regressions with group terms or smooths are computed. Start at `route.py`."""
