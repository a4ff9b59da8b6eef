site_name: pyg_setpool
site_description: Expressive set pooling for PyTorch Geometric

# Neither the build nor the pages fetch anything. Search needs a server, such as `mkdocs serve`.
use_directory_urls: false
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
extra_css: [style.css]
exclude_docs: scripts/
hooks: [docs/scripts/flags.py, docs/scripts/formulas.py, docs/scripts/pools.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [griffe_inherited_docstrings]
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            # Each of these means the same in every class, and api.md says it once.
            filters: ["!^_", "!^(forward|reset_parameters|in_channels|out_channels|state_dict|extra_repr)$"]
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            heading_level: 3
            line_length: 80
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Getting started:
      - Overview: index.md
      - choosing.md
  - Guides:
      - In your model:
          - guides/replacing.md
          - guides/batches.md
          - guides/explaining.md
          - guides/large-sets.md
          - guides/backends.md
          - guides/sklearn.md
      - From the command line:
          - guides/comparing.md
          - guides/graphs-and-bags.md
          - guides/clouds-and-images.md
          - guides/predict.md
  - Pools: []  # filled in by docs/scripts/pools.py
  - Reference:
      - reference/api.md
      - reference/command-line.md
      - reference/datasets.md
      - reference/study.md
      - reference/speed.md
      - reference/compatibility.md
      - reference/architecture.md
      - reference/credits.md
