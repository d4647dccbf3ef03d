from opdsl.cli import script

script()
