site_name: pyg_setpool
nav:
  - Using the operators: index.md
  - Operators: operators.md
  - The command line: command-line.md
  - Speed: speed.md
  - Speed results: speed-results.md
  - Architecture: architecture.md
