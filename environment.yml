# `make` builds this, swapping cpu* for cuda* on a machine with an NVIDIA GPU, and then installs regionfeat with pip.
# With a GPU on Arm, it leaves detectron2 out.
name: regionfeat
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - pytorch>=2.10,<2.15
  - spacy
  - spacy-model-en_core_web_lg
  # PyPI's pyarrow loads the system's C++ library, after which conda-forge's torch cannot be imported.
  - pyarrow
  - scikit-image
  - pip
