from wsidask.cli import main

main()
