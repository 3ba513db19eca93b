"""One file for each response family. A file here joins `posterity.families` by existing."""
