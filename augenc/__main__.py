from augenc.cli import main

main()
