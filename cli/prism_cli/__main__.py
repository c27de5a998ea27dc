from prism_cli.main import main

main()
