"""The functions that a formula may call. `transforms` lists them."""
