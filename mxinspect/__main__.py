from mxinspect.cli.main import main

main()
