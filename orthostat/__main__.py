from orthostat.cli import main

main()
