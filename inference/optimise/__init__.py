"""The search for modes, and the optimisers that a user can pick."""
