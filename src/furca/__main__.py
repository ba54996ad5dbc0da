from furca.cli.main import main

main()
