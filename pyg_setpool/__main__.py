from pyg_setpool_cli import main

if __name__ == "__main__":
    main()
