from peterkad.cli.main import main

main()
