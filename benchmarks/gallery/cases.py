"""Every model, by name. `CASES["nested"].model()` is its first form."""

from benchmarks.gallery import discrete, good, hierarchies, latent, mixtures
from benchmarks.gallery.case import Case

CASES = {
    name: value
    for module in (hierarchies, latent, discrete, mixtures, good)
    for name, value in vars(module).items()
    if isinstance(value, Case)
}
