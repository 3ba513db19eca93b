"""Log posteriors over one flat vector. Start with `density`; `tuned` is the fast kind."""
