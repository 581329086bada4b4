from tidewheel.daemon.cli import main

main()
