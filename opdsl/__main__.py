from opdsl.cli import main

main(prog_name="opdsl")
