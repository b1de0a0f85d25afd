from dpbeam.cli.app import main

main()
