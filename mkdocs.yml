site_name: pyg_setpool
site_description: Expressive set pooling for PyTorch Geometric

# Neither the build nor the pages fetch anything, and the pages open straight from the disk.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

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
            filters: ["!^_", "!^(forward|reset_parameters|out_channels|state_dict)$"]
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
  - Home: index.md
  - Library:
      - Replacing a pool in your model: replacing.md
      - Using the operators: usage.md
      - Which pool to choose: choosing.md
      - Operators: operators.md
      - Streaming: streaming.md
      - Training on large sets: large-sets.md
      - Backends, GPUs and compilers: backends.md
      - Serving with ONNX: onnx.md
      - Sets in scikit-learn: sklearn.md
      - Transforms: transforms.md
      - API: api.md
  - Command line:
      - Options: command-line.md
      - Models: models.md
      - Protocols: protocols.md
      - Runs and reports: runs.md
      - Predicting: predict.md
      - Molecules: molecules.md
      - Slides and other bags: slides.md
      - Point clouds: point-clouds.md
      - Images: images.md
      - Amortised clustering: clustering.md
      - Graph formats: data.md
      - Point cloud and image formats: clouds-and-images.md
  - Measurements:
      - Results: results.md
      - Speed: speed.md
      - Speed of sort pooling: sort-speed.md
      - Speed of attention: attention-speed.md
      - Speed of learned quantiles, FSW and gated attention: rivals-speed.md
      - Speed of weighted sets: weights-speed.md
      - Speed of ten times the sets: growth-speed.md
      - Speed of training: training-speed.md
  - Project:
      - Architecture: architecture.md
      - Compatibility: compatibility.md
      - Credits: credits.md
