"""Array work that knows no model: LAPACK, vector maths, threads and sufficient statistics."""
