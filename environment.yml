# clmagic in a conda environment. In a clone:  conda env create -f environment.yml
# Then add a driver, as docs/drivers.md shows. Only conda's own pyopencl can see conda's drivers.
name: clmagic
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.10
  - pyopencl>=2024.3
  - jupyterlab>=4
  - pip
  - pip:
      - .
