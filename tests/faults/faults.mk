# The three programs again, from the same objects, with injector.c linked in. None is ever shipped.

FAULTY := $(PROGRAMS:$(BUILD)/%=$(BUILD)/faults/%)

$(BUILD)/faults/postern: $(call objects,cli) $(call archives,sandbox)
$(BUILD)/faults/postern-broker: $(call objects,broker)
$(BUILD)/faults/postern-proxy: $(call objects,proxy)

# Apart from the recipe, whose own prerequisites would come before those above.
$(FAULTY): $(BUILD)/obj/tests/faults/injector.o $(call archives,$(SHARED))
$(FAULTY):
	@mkdir -p $(@D)
	$(call link,$(ALL_LIBS))

test-programs: $(FAULTY)

# `make test` fails a seeded sample of the allocations. This fails each one.
TASKS += faults
PACKAGES_faults := test

run-faults: $(PROGRAMS) $(FAULTY)
	POSTERN_ALLOCATIONS=all $(PYTEST) -rP tests/e2e/faults/test_faults_*.py
