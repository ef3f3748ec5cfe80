site_name: spbench
site_dir: build/docs
strict: true
use_directory_urls: false # So that it opens from disk.
theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false # It would come from the network.
hooks: [tools/site_examples.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials: [tutorials/matrix.md, tutorials/model.md, tutorials/project.md, tutorials/release.md]
  - Sparse work: [matrices.md, kernels.md, sparsify.md, solves.md, jacobians.md, devices.md, accelerators.md]
  - Slowdowns: [your-project.md, suites.md, compare.md, regressions.md, github.md]
  - Measuring: [benchmarks.md, history.md, report.md, method.md, performance.md]
  - Reference: [reference/api.md, reference/commands.md, reference/formats.md, architecture.md]
