from unrain.cli import main

main()
