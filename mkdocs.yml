site_name: jaxuq
theme: readthedocs
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }
nav:
  - index.md
  - Start: [tutorial.md, choosing.md]
  - Tables: [tables.md, targets.md, questions.md, guarantees.md, streams.md]
  - Python: [library.md, methods.md, own_loop.md, networks.md, decisions.md, extending.md]
  - Running: [runner.md, platforms.md, format.md]
  - Measurements: [quality.md, speed.md, concrete.md, evidential.md, gp_vs_nn.md]
  - API reference:
      - reference/model.md
      - reference/distributions.md
      - reference/methods.md
      - reference/losses.md
      - reference/calibration.md
      - reference/tables.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
            separate_signature: true
            filters: ["!^_"]
