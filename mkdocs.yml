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
  - Arrays and your own model: arrays.md
  - Composing encodings: encodings.md
  - Which augmentations should I encode?: choosing.md
  - Compare and search: experiments.md
  - The method: method.md
  - Video and images: data.md
  - pictures.md
  - Wearable sensors: sensors.md
  - Backbones and pretrained models: backbones.md
  - Training: training.md
  - Speed and scale: scaling.md
  - In a Lightning module: lightning.md
  - Failures and limits: failures.md
  - Evaluation: evaluation.md
  - Rivals: rivals.md
  - Cross-validation: cross_validation.md
  - A model to hand over: models.md
  - Timelines: timelines.md
  - Labels for new files: predict.md
  - Search: search.md
  - Features and export: export.md
  - Labels with ONNX Runtime: onnx.md
  - The papers' recipes: papers.md
  - Plugins:
      - Write a plugin: plugins.md
      - Write an objective or a backbone: objectives.md
      - Add a kind of data: modalities.md
      - The contract: contract.md
      - Gallery: gallery.md
      - kornia: kornia.md
  - Results: results.md
  - Performance: performance.md
  - Architecture: architecture.md
  - Reference:
      - Commands: reference/commands.md
      - Config keys: reference/config.md
      - Python: reference/python.md
