# `make ENV=DIR` puts the environment elsewhere. `make DETECTRON2=1` uses a second one, with torch from conda-forge;
# for that, CUDA=1 or CUDA=0 overrides the search for a GPU.
# Clusters export ENV, CONDA and CUDA with other meanings, so only those two values are taken from the shell.
KIND := $(if $(filter 1,$(DETECTRON2)),-detectron2)
ENV := $(CURDIR)/.env$(KIND)
SPEC := environment$(KIND).yml
CUDA := $(or $(filter 0 1,$(CUDA)),$(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo 1))
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))

BIN := $(ENV)/bin
BUILD := $(if $(KIND),$(if $(filter 1,$(CUDA)),cuda,cpu),pypi)
# conda-forge does not build detectron2 for CUDA on every Python, so the solver may choose.
PYTHONS := >=3.11,<3.13
X86_EDITS := s/=cpu\*/=cuda*/; s/python=3.12/python$(PYTHONS)/
# On Arm its only detectron2 would hold torch to the CPU. torchvision's CUDA build brings torch's in its place.
# A Jetson needs builds of its own until CUDA 13, which came with Linux 6.
JETSON := $(if $(filter 5.%-tegra,$(shell uname -r)),\n  - arm-variant=*=tegra)
ARM_EDITS := s/detectron2=.*/torchvision=*=cuda*$(JETSON)/
CUDA_EDITS := $(if $(filter cuda,$(BUILD)),$(if $(filter aarch64,$(shell uname -m)),$(ARM_EDITS),$(X86_EDITS)))
# A login node has no driver to tell the solver which CUDA builds will run.
SOLVER_HINT := $(if $(filter cuda,$(BUILD)),$(shell nvidia-smi -L >/dev/null 2>&1 || echo CONDA_OVERRIDE_CUDA=12.9))
# spaCy's model is not on PyPI. By its address it comes alone; by name it would bring an older spaCy and Python.
PARSER := https://conda.anaconda.org/conda-forge/noarch/spacy-model-en_core_web_lg-3.8.0-pyhd8ed1ab_0.conda
ADD_PARSER := $(if $(KIND),true,"$(CONDA)" install --yes --quiet --prefix "$(ENV)" $(PARSER))
# Packages in ~/.local would otherwise shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: demo test lint env python

demo: env
	"$(BIN)/regionfeat" demo

# A process for each core, up to four. glibc is told to keep freed memory, since page faults cost a third of the time.
test: env
	OMP_NUM_THREADS=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 \
		"$(BIN)/pytest" --numprocesses auto --dist loadfile --no-loadscope-reorder $(TESTS)

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The two stamps are copies of what was installed, so that a step runs again only when its file changes.
python:
	@if ! cmp -s $(SPEC) "$(ENV)/.environment" || [ "$(BUILD)" = cuda -a ! -e "$(ENV)/.cuda" ]; then \
		[ -n "$(CONDA)" ] || { echo "Install micromamba, mamba or conda first: https://conda-forge.org/download/"; exit 1; }; \
		[ ! -e "$(ENV)/conda-meta" ] || [ -e "$(ENV)/.environment" ] || [ "$(ENV)" = "$(CURDIR)/.env$(KIND)" ] || \
			{ echo "$(ENV) is an environment that make did not finish building; delete it, or choose another ENV"; exit 1; }; \
		echo "Building the environment in $(ENV)"; \
		[ ! -e "$(ENV)/conda-meta" ] || rm -rf "$(ENV)"; \
		mkdir -p build && sed '$(CUDA_EDITS)' $(SPEC) > build/environment.yml && \
		$(SOLVER_HINT) "$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file build/environment.yml && \
		$(ADD_PARSER) && touch "$(ENV)/.$(BUILD)" && cp $(SPEC) "$(ENV)/.environment"; \
	fi

env: python
	@if ! cmp -s setup.cfg "$(ENV)/.setup"; then \
		echo "Installing regionfeat"; \
		"$(BIN)/python" -m pip install --quiet --editable ".[dev]" && cp setup.cfg "$(ENV)/.setup"; \
	fi
