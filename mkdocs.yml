site_name: augenc
site_description: Self-supervised pre-training with composable augmentation encodings
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: |
  *.py
  *.txt
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.superfences
plugins:
  - search
nav:
  - A first run: index.md
  - Guides:
      - fit.md
      - targets.md
      - labelling.md
      - models.md
      - data.md
      - sensors.md
      - arrays.md
      - scikit-learn.md
      - splits.md
      - encodings.md
      - backbones.md
      - training.md
      - evaluation.md
      - experiments.md
      - features.md
      - failures.md
  - Writing plugins:
      - plugins.md
      - objectives.md
      - modalities.md
  - Method and results:
      - method.md
      - results.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/contract.md
      - reference/gallery.md
      - architecture.md
