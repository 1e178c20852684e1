# The manual as a site. `make manual` builds it, and `mkdocs serve` shows it while you write.
site_name: pixeldoubt
site_description: A benchmark suite for per-pixel uncertainty in segmentation and depth
site_dir: site/manual
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - Benchmark a model: how-to/benchmark-a-model.md
      - Train with torchrun: how-to/train-with-torchrun.md
      - Use your own data: how-to/use-your-own-data.md
      - Flag unknown objects: how-to/flag-unknown-objects.md
  - Your method:
      - Your own network: own-network.md
      - Hugging Face models: huggingface.md
      - Classes and files: own-model.md
      - Plug-ins: extending.md
  - Tasks:
      - Training: training.md
      - Evaluating: evaluation.md
      - Unknown objects: unknown-objects.md
      - Thresholds: thresholds.md
      - Tables and figures: tables.md
      - Studies: studies.md
      - The leaderboard: leaderboard.md
      - Using Python: python.md
  - Reference:
      - Command line: commands.md
      - Recipe keys: recipe-keys.md
      - Python API: api.md
      - Methods: methods.md
      - Metrics: metrics.md
      - Data sets: data.md
      - Your own data set: own-data.md
      - File formats: formats.md
  - The project:
      - Results: results.md
      - Speed: speed.md
      - Development: development.md
      - Changelog: repository/CHANGELOG.md
not_in_nav: /repository/

theme:
  name: material
  font: false  # Web fonts would come from another host.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
extra_css: [manual.css]
extra_javascript: [manual.js]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as GitHub gives, so that a link to a heading works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - scripts/manual_references.py
  - scripts/manual_links.py

plugins:
  - search:
      # Split at dots, so that "steps" finds train.steps.
      separator: '[\s\-.,:;=/()\[\]"`]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [benchmark]
          options:
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false
