"""From a stage and its schedule to the tile IR, in what the chip has."""
