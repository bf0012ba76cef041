# `make DETECTRON2=1` builds this. detectron2 is not on PyPI, and conda-forge builds it only for older Pythons and torches.
# On a machine with an NVIDIA GPU, `make` swaps cpu* for cuda*; on Arm it then leaves detectron2 out.
name: regionfeat-detectron2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - pytorch>=2.10,<2.17
  - spacy
  - spacy-model-en_core_web_lg
  # PyPI's pyarrow loads the system's C++ library, after which conda-forge's torch cannot be imported.
  - pyarrow
  - scikit-image
  - pip
