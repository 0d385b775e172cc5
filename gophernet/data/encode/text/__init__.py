"""Free text as inputs: its vectors, and the linear model that is fitted to them."""
