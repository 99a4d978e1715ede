# The fuzz targets. They are all in the Check program that replays the corpus; with clang, each is
# also a libFuzzer program.

FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/corpus/*.txt)))
FUZZ_SECONDS ?= 60
FUZZ_WRAPS := $(shell sed -n 's/^WRAP(\(.*\));/-Xlinker --wrap=\1/p' tests/fuzz/world.c)
# These parts of rdmafs-csi need none of its libraries.
FUZZ_CSI := $(call objects,csi/config.c csi/mount_table.c csi/path.c csi/record.c)
FUZZ_OBJECTS := $(FUZZ_CSI) $(call objects,$(filter-out %_test.c,$(wildcard tests/fuzz/*.c)))

.PHONY: fuzz fuzzers

$(BUILD)/tests/fuzz: LINK += $(FUZZ_WRAPS)
$(BUILD)/tests/fuzz: $(FUZZ_CSI)

fuzzers: $(addprefix $(BUILD)/fuzzers/,$(FUZZ_TARGETS))

$(BUILD)/fuzzers/%: $(FUZZ_OBJECTS) $(ARCHIVE)
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(LINK) -fsanitize=fuzzer $(FUZZ_WRAPS) -Wl,--defsym=LLVMFuzzerTestOneInput=fuzz_$* $^ \
		$(LIBRARIES) -o $@

fuzz:
	@packaging/install-packages build fuzz
	@$(BUILD_NOW) BUILD=build/fuzz CC=clang CFLAGS='-O1 -g' \
		SANITIZE=address,undefined,fuzzer-no-link fuzzers
	@tests/fuzz/run --seconds $(FUZZ_SECONDS) $(FUZZ_FLAGS) $(FUZZ_TARGETS)
