# `make` builds this, and pip then installs the latest libraries. Beam and h5py have no build for Python 3.15 yet.
name: regionfeat
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
