from apeira_gitstore.cli import main

main(prog_name="apeira")
