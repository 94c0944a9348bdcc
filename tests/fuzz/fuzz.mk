# The fuzz targets, which CONTRIBUTING.md describes. The Makefile includes this.
#
#   make fuzz                                       each target briefly, from its seeds
#   make fuzz FUZZ_TARGETS=http1 FUZZ_SECONDS=300   a long run

TASKS += fuzz

FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/seeds/*.txt)))
FUZZ_CFLAGS ?= -O1 -gline-tables-only

run-fuzz:
	$(MAKE) --no-print-directory --keep-going CC=clang BUILD=build/fuzz CFLAGS='$(FUZZ_CFLAGS)' \
		SANITIZE=address,undefined,fuzzer-no-link $(FUZZ_TARGETS:%=fuzz-%)

fuzz-%: $(BUILD)/targets/%
	tests/fuzz/run $< $(FUZZ_SECONDS)

# What a target links beside the archives, and the functions that it has stand-ins for.
FUZZ_WITH_bodies := $(addprefix tests/fuzz/,bodies/mcp bodies/streams pipe)
FUZZ_WITH_broker := tests/fuzz/instance tests/fuzz/oracle
FUZZ_WITH_exchange := $(FUZZ_WITH_broker) $(addprefix tests/fuzz/,frames exchange/spy \
	exchange/upstreams)
FUZZ_WITH_settings := sandbox/home/settings_file
FUZZ_WITH_websocket := tests/fuzz/frames tests/fuzz/pipe

FUZZ_WITHOUT_audit := log_line
FUZZ_WITHOUT_broker := channel_send clock_steady clock_wall fdatasync fsync journal_append \
	log_line port_open posix_spawn posix_spawnp socket work_abandon work_detach work_start
FUZZ_WITHOUT_exchange := $(FUZZ_WITHOUT_broker) dial_start dial_collect dial_free \
	exchange_start leaf_cache_find tls_server_new
FUZZ_WITHOUT_policy := program_ask login_query file_read locate_is_absent
FUZZ_WITHOUT_store := default_key_locate vault_decrypt work_start

fuzz_objects = $(patsubst %,$(BUILD)/obj/%.o,tests/fuzz/$(1) tests/fuzz/fuzz $(FUZZ_WITH_$(1)))

$(BUILD)/targets/%: $$(call fuzz_objects,$$*) $(call archives,broker proxy $(SHARED))
	@mkdir -p $(@D)
	$(call link,$(ALL_LIBS)) -fsanitize=fuzzer $(FUZZ_WITHOUT_$*:%=-Wl,--wrap=%)
