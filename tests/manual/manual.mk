# Lets tests/e2e/manual/test_manual_examples.py try the manual's command lines without running them.

$(BUILD)/manual/parse: $(BUILD)/obj/tests/manual/parse.o $(call archives,$(DIRECTORIES))
	@mkdir -p $(@D)
	$(call link,$(CLI_LIBS))

test-programs: $(BUILD)/manual/parse
