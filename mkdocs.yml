site_name: iadgpu
site_dir: build/site
theme:
  name: material
  font: false
exclude_docs: "*.py"
markdown_extensions: [pymdownx.superfences]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # The docstrings group parameters that share a description, and give shapes as types.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials: [tutorials/lidar.md, tutorials/embeddings.md, tutorials/customers.md, tutorials/exercise.md]
  - scikit-learn.md
  - point-clouds.md
  - Clustering: [choosing.md, kmeans.md, medoids.md, clump-search.md, hierarchies.md, dbscan.md, hdbscan.md, leiden.md, large-databases.md]
  - Around it: [distances.md, sparse.md, preprocessing.md, quality.md, plots.md, saving.md]
  - Classifiers: [svm.md, trees.md]
  - Files: [cli.md, report.md, point-files.md, tables.md]
  - Running: [backends.md, scaling.md, performance.md, benchmark.md]
  - architecture.md
  - reference.md
