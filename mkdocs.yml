site_name: jaxrl_apdac
use_directory_urls: false  # so that the pages also open from disk
theme:
  name: readthedocs
  highlightjs: false  # it would come from a CDN
exclude_docs: |
  __pycache__/
  /runs/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Training:
      - commands.md
      - devices.md
      - sweeps.md
      - report.md
  - Reference:
      - methods.md
      - environments.md
      - results.md
      - performance.md
      - kernels.md
      - run-format.md
  - Your own code:
      - own-methods.md
      - own-environments.md
      - api.md
      - architecture.md
