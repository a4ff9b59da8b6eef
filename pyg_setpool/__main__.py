from pyg_setpool.bench.cli import main

if __name__ == "__main__":
    main()
