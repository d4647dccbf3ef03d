"""How long a kernel takes, from its tile IR and the sizes alone."""
