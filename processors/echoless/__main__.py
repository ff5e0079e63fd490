from echoless.cli import main

main()
