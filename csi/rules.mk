# rdmafs-csi. It alone needs nghttp2 and protobuf-c, and is left out without them, or with CSI=no.

CSI_PACKAGES := libnghttp2 libprotobuf-c
PROTOC_C ?= protoc-c
ifndef CSI
CSI := $(shell $(PKG_CONFIG) --exists $(CSI_PACKAGES) && command -v $(PROTOC_C) >/dev/null && echo yes)
endif

ifeq ($(CSI),yes)
CSI_MESSAGES := $(BUILD)/generated/csi/messages.pb-c
CSI_OBJECTS := $(call objects,$(wildcard csi/*.c))
SOURCE_FLAGS += -isystem $(BUILD)/generated \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(CSI_PACKAGES)))
PROGRAMS += $(BUILD)/bin/rdmafs-csi

all: $(BUILD)/bin/rdmafs-csi
$(CSI_OBJECTS) print-cflags: $(CSI_MESSAGES).c

$(CSI_MESSAGES).c: csi/messages.proto
	@mkdir -p $(@D)
	@$(PROTOC_C) --c_out=$(BUILD)/generated $<

$(CSI_MESSAGES).o: $(CSI_MESSAGES).c
	@echo "  CC  $<"
	@$(COMPILE) -w -c $< -o $@

$(BUILD)/bin/rdmafs-csi: $(CSI_OBJECTS) $(CSI_MESSAGES).o $(ARCHIVE)
	@mkdir -p $(@D)
	@echo "  LD  $@"
	@$(LINK) $^ $(LIBRARIES) $(shell $(PKG_CONFIG) --libs $(CSI_PACKAGES)) -o $@
endif
