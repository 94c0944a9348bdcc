# `make coverage`: the unit and end-to-end tests in build/coverage, then line coverage by gcov.

TASKS += coverage
PACKAGES_coverage := test

run-coverage:
	$(MAKE) --no-print-directory BUILD=build/coverage COVERAGE=1 CFLAGS='-Og --coverage' \
		count-lines

ifdef COVERAGE
GCOV ?= gcov
# The second three are those of tests/faults/.
COUNTED := $(PROGRAMS) $(PROGRAMS:$(BUILD)/%=$(BUILD)/faults/%)

# What the compiler can prove at -Og is not what it can prove at -O2.
WARNINGS += -Wno-error
$(COUNTED): $(BUILD)/%: $(BUILD)/counters/%.o
$(COUNTED): private LDFLAGS += -Wl,-T,tests/coverage/counters.ld,--wrap=__gcov_init

$(BUILD)/counters/%.o: tests/coverage/counters.c tests/coverage/counters.ld
	@mkdir -p $(@D)
	$(filter-out --coverage,$(COMPILE)) -DCOUNTERS='"$(abspath $(@:.o=.slots))"' -c -o $@ $<

.PHONY: count-lines report-lines

# The slots are open to all, because some tests run the programs as other users.
count-lines: $(PROGRAMS)
	find $(BUILD) \( -name '*.gcda' -o -name '*.slots' \) -delete
	for slots in $(COUNTED:$(BUILD)/%=$(BUILD)/counters/%.slots); do \
		install -D -m 666 /dev/null $$slots && truncate -s 64M $$slots || exit; done
	$(MAKE) --no-print-directory run-test; status=$$?; \
		$(MAKE) --no-print-directory report-lines && exit $$status

report-lines:
	for program in $(wildcard $(COUNTED)); do POSTERN_WRITE_COVERAGE=1 $$program || exit; done
	$(RUN_PYTHON) tests/coverage/report.py $(GCOV) $(BUILD) $(DIRECTORIES)
endif
