from ctpsrl.cli import main

main()
