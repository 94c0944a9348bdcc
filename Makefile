# Plain `make` builds the three executables into build/ and installs nothing.
#
# Each of these first installs the distribution's packages that it lacks (scripts/packages/):
#
#   make demo      the breach replay; `make demo-image` is the same in two containers
#   make image     the hardened image, with podman; IMAGE names it, IMAGE_PACKAGES fills it
#   make test      unit tests, then end-to-end tests; PYTEST_FLAGS='-k audit' picks among those
#   make interop   tests with peers from conda-forge and npm, which go under build/
#   make sanitize  all of those tests under ASan and UBSan
#   make lint      formatters and linters; `make format` fixes what clang-format finds
#   make nightly   the checks that are too long for every change, each also a task of its own:
#                  slow-tests, sanitize, faults, soak, fuzz, a short run of bench, and lint DEEP=1
#   make bench     what Postern costs, beside other proxies; BENCH_FLAGS=--help lists the options
#   make deb       a Debian package, in build/; see docs/install.md for `make install` and `make dist`

VERSION := 0.1.0
BUILD ?= build
PKG_CONFIG ?= pkg-config
# The distribution's python3-* packages belong to this interpreter, whichever one is on PATH.
PYTHON ?= /usr/bin/python3

CFLAGS ?= -O2 -g
WARNINGS := -Werror -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wundef -Wwrite-strings \
	-Wstrict-prototypes -Wmissing-prototypes -Wimplicit-fallthrough -Wpointer-arith \
	-Wno-missing-field-initializers
HARDENING := -fPIE -fno-plt -fstack-protector-strong -fstack-clash-protection -fno-strict-aliasing \
	-fno-delete-null-pointer-checks -ffunction-sections -fdata-sections \
	$(if $(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),-fcf-protection)
LINK_HARDENING := -pie -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections

# `make SANITIZE=address,undefined BUILD=build/sanitize` builds with those sanitizers.
ifdef SANITIZE
HARDENING += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
# A program starts a third sooner so. It is what clang does unasked.
LINK_HARDENING += $(if $(findstring clang,$(shell $(CC) --version)),,-static-libasan -static-libubsan)
else
HARDENING += -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3
endif

# Each executable links only its own directory and libraries, so the linker enforces the split.
SHARED_LIBS := openssl libevent_core jansson libpcre2-8
CLI_LIBS := $(SHARED_LIBS) yaml-0.1 libseccomp
BROKER_LIBS := $(SHARED_LIBS) yaml-0.1 libmicrohttpd libcares
PROXY_LIBS := $(SHARED_LIBS) libnghttp2 libcares libseccomp zlib libbrotlidec libzstd
ALL_LIBS := $(sort $(CLI_LIBS) $(BROKER_LIBS) $(PROXY_LIBS))

SERVICES := $(sort $(wildcard config/services/*.yaml))

PREPROCESS = -std=gnu17 -pthread -I. -D_GNU_SOURCE -DPOSTERN_VERSION='"$(VERSION)"' $(CPPFLAGS) \
	-DPOSTERN_SERVICES='"$(basename $(notdir $(SERVICES)))"' $(LIBRARY_FLAGS)
LIBRARY_FLAGS := $(shell $(PKG_CONFIG) --cflags $(ALL_LIBS) 2>/dev/null)
COMPILE = $(CC) $(PREPROCESS) $(WARNINGS) $(HARDENING) -ffile-prefix-map="$(CURDIR)"=. $(CFLAGS)
link = $(CC) -pthread $(HARDENING) $(CFLAGS) $(LINK_HARDENING) $(LDFLAGS) -o $@ $^ \
	$(shell $(PKG_CONFIG) --libs $(1))

sources = $(sort $(wildcard $(1)/*.c $(1)/*/*.c $(1)/*/*/*.c))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(call sources,$(1)))
archives = $(patsubst %,$(BUILD)/obj/%.a,$(1))

SHARED := audit ipc policy certs common
DIRECTORIES := cli sandbox broker proxy $(SHARED)
PROGRAMS := $(BUILD)/postern $(BUILD)/postern-broker $(BUILD)/postern-proxy

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

all: $(PROGRAMS)

$(BUILD)/postern: $(call objects,cli) $(call archives,sandbox $(SHARED))
	$(call link,$(CLI_LIBS))

$(BUILD)/postern-broker: $(call objects,broker) $(call archives,$(SHARED))
	$(call link,$(BROKER_LIBS))

$(BUILD)/postern-proxy: $(call objects,proxy) $(call archives,$(filter-out audit,$(SHARED)))
	$(call link,$(PROXY_LIBS))

$(BUILD)/obj/%.a: $$(filter-out $$(BUILD)/obj/$$*/main.o,$$(call objects,$$*))
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcsD $@ $^

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

# Embedded by .incbin, which -MMD does not see.
$(BUILD)/obj/cli/init.o: config/postern.example.yaml
$(BUILD)/obj/cli/console/page.o: $(wildcard cli/console/page/*)
$(BUILD)/obj/policy/file/read_services.o: $(SERVICES) $(wildcard config/services)

# It runs inside other people's images, so it is static and takes no sanitizer.
$(BUILD)/postern-harden: deploy/image/harden.c sandbox/verify/unwanted.c sandbox/verify/unwanted.h
	@mkdir -p $(@D)
	$(CC) $(PREPROCESS) $(WARNINGS) $(CFLAGS) -static -o $@ $(filter %.c,$^)

# A unit test is one file, tests/unit/DIR/NAME.c, built as $(BUILD)/tests/DIR/NAME.
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(sort $(shell find tests/unit -name '*.c')))

# A unit test's own code takes longer to optimize than to run.
$(BUILD)/obj/tests/unit/%.o: CFLAGS += -Og

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(call archives,$(DIRECTORIES))
	@mkdir -p $(@D)
	$(call link,$(ALL_LIBS) cmocka libbrotlienc)

# A task installs its packages, then does its work (run-TASK) in a second make, because this one
# asked pkg-config and the compiler its questions before they were there.
TASKS := demo demo-image image test slow-tests interop sanitize lint
PACKAGES_demo-image := demo image
PACKAGES_interop := test interop image
PACKAGES_slow-tests := test interop image
PACKAGES_sanitize := test interop
CORES = $(shell nproc)
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(CORES))

RUN_PYTHON = POSTERN_BUILD="$(abspath $(BUILD))" PYTHONDONTWRITEBYTECODE=1 $(PYTHON)
# End-to-end tests wait more than they compute.
PYTEST = $(RUN_PYTHON) -m pytest --numprocesses=$$((2 * $(CORES))) --maxprocesses=8 \
	-m '$(MARKERS)$(if $(SANITIZE), and not unsanitized)' $(PYTEST_FLAGS)
MARKERS = not nightly

run-demo: $(PROGRAMS)
	$(RUN_PYTHON) deploy/demo/demo.py

IMAGE ?= localhost/postern
IMAGE_PACKAGES ?= python3 apt curl mount

run-image: $(PROGRAMS) $(BUILD)/postern-harden
	deploy/image/build $(BUILD) $(IMAGE) $(IMAGE_PACKAGES)

run-demo-image: run-image
	$(RUN_PYTHON) deploy/demo/containers.py $(IMAGE)

run-unit: $(UNIT_TESTS)
	echo $^ | xargs --max-args=1 --max-procs=$(CORES) scripts/run-unit-test

# Every program that the end-to-end tests run. Other makefiles add to it.
test-programs: $(PROGRAMS)

run-test: test-programs run-unit
	$(PYTEST) --timeout=240 tests/e2e

# Compiles all C, and runs nothing.
everything: test-programs $(UNIT_TESTS) $(BUILD)/postern-harden $(BUILD)/bench/load \
	$(call objects,tests/fuzz)

# Peers do not depend on how Postern is built, so every BUILD shares them.
PEERS := build/peers
PEER_LISTS := $(wildcard tests/interop/peers/*)

peers: $(PEER_LISTS:tests/interop/peers/%=$(PEERS)/%/.installed)

$(PEERS)/%/.installed: tests/interop/peers/%
	scripts/install-peer $< $(@D)
	touch $@

# These run the programs in images and under systemd's filters, where the sanitizers cannot work.
UNSANITIZED := image package_* systemd

run-interop: $(PROGRAMS) $(BUILD)/postern-harden peers
	POSTERN_PEERS="$(abspath $(PEERS))" $(PYTEST) tests/interop \
		$(if $(SANITIZE),$(UNSANITIZED:%=--ignore-glob='*/test_%.py'))

SANITIZED := --no-print-directory SANITIZE=address,undefined BUILD=build/sanitize CFLAGS='-Og -g1'

# The largest bodies are where a count would overflow, so they also run under the sanitizers.
run-slow-tests:
	$(MAKE) --no-print-directory MARKERS=nightly run-test
	$(MAKE) --no-print-directory MARKERS=nightly run-interop
	$(MAKE) $(SANITIZED) MARKERS=nightly PYTEST_FLAGS='-k large_body' run-test

sanitized-programs:
	$(MAKE) $(SANITIZED) test-programs $(UNIT_TESTS:$(BUILD)/%=build/sanitize/%)

run-sanitize:
	UBSAN_OPTIONS=print_stacktrace=1 $(MAKE) $(SANITIZED) run-test
	UBSAN_OPTIONS=print_stacktrace=1 $(MAKE) $(SANITIZED) run-interop

# Every part runs, even after one has failed.
nightly:
	$(MAKE) --no-print-directory --keep-going --jobs=1 slow-tests sanitize faults soak fuzz bench \
		lint DEEP=1 FUZZ_SECONDS=$(or $(FUZZ_SECONDS),300) \
		BENCH_FLAGS='--smoke --proxies postern,haproxy,nginx,squid'

files = $(sort $(shell find $(wildcard $(DIRECTORIES) .ci config deploy docs scripts tests) -type f $(1)))
C_FILES = $(call files,-name '*.[ch]')
PYTHON_FILES = $(call files,-name '*.py')
SHELL_FILES = $(shell grep -lE '^.!/.*\b(ba)?sh$$' $(call files,-not -name '*.[ch]'))

LINTERS := lint-format lint-includes lint-shell lint-python lint-types lint-tidy
.PHONY: $(LINTERS)

run-lint:
	$(MAKE) --no-print-directory --keep-going --output-sync $(LINTERS)
	echo "lint: clean"

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-includes:
	$(PYTHON) scripts/check_includes.py $(filter $(addsuffix /%,$(DIRECTORIES)),$(C_FILES))

lint-shell:
	shellcheck $(SHELL_FILES)

lint-python:
	$(PYTHON) -m flake8 $(PYTHON_FILES)

lint-types:
	$(PYTHON) -m mypy --strict --cache-dir=$(BUILD)/mypy $(filter-out tests/%,$(PYTHON_FILES))

# The analyzer explores this many states of each function. DEEP takes three times as long.
TIDY_NODES := $(if $(DEEP),22500,1000)
TIDY := $(BUILD)/tidy$(if $(DEEP),-deep)

lint-tidy: $(patsubst %.c,$(TIDY)/%.ok,$(filter %.c,$(C_FILES)))

# The object file stands for the headers that the source includes.
$(TIDY)/%.ok: %.c $(BUILD)/obj/%.o .clang-tidy Makefile
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(PREPROCESS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)
	@touch $@

format:
	clang-format -i $(C_FILES)

clean:
	rm -rf $(BUILD)

# These add tasks of their own.
include $(wildcard deploy/*/*.mk tests/*/*.mk)

.PHONY: $(TASKS) $(TASKS:%=run-%) run-unit test-programs everything peers
.PHONY: nightly sanitized-programs format

$(TASKS):
	@scripts/install-packages build $(or $(PACKAGES_$@),$@)
	@$(MAKE) $(SUBMAKE_FLAGS) $(if $(V),,--silent) run-$@

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
