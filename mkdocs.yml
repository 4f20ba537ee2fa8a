site_name: pgdbscan
use_directory_urls: false  # so that site/index.html works without a web server

theme:
  name: readthedocs
  highlightjs: false

nav:
  - index.md
  - Guide:
      - clustering.md
      - hierarchy.md
      - estimators.md
      - output.md
      - recipes.md
      - analysis.md
      - compare.md
      - maps.md
      - files.md
      - export.md
      - etl.md
      - operations.md
      - scale.md
      - from-st-clusterdbscan.md
      - local.md
  - Reference:
      - api.md
      - sql.md
      - metadata.md
      - benchmarks.md
  - Internals:
      - algorithm.md
      - architecture.md
      - development.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            inherited_members: true
            heading_level: 3
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_source: false
