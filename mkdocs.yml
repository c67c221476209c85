site_name: libnodes
site_dir: build/site
use_directory_urls: false # The site can then be opened from disk, without a server.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: { noclasses: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: public

nav:
  - Getting started: [README.md, installation.md, tutorial.md]
  - Using libnodes: [jit.md, python.md, eager.md, choosing.md, tuning.md]
  - Libraries:
      [products.md, attention.md, primitives.md, elementwise.md, fusion.md, linalg.md, fft.md, sparse.md, distributed.md]
  - Speed: [performance.md, measuring.md, folding.md, loops.md, native.md, cuda.md, amd.md]
  - Working with DaCe: [programs.md, scripts.md, porting.md]
  - Extending libnodes: [extending.md, architecture.md, CONTRIBUTING.md]
  - Reference: [reference.md, supported.md, limits.md, glossary.md, CHANGELOG.md]
