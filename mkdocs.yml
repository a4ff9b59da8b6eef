site_name: pyg_setpool
nav:
  - Using the operators: index.md
  - Operators: operators.md
  - Streaming: streaming.md
  - The command line: command-line.md
  - Speed: speed.md
  - Speed of sort pooling: sort-speed.md
  - Speed of attention: attention-speed.md
  - Architecture: architecture.md
