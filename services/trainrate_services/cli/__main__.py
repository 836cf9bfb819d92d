from trainrate_services.cli.main import main

main()
