from gpuward.cli import main

main()
