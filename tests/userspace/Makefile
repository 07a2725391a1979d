# SPDX-License-Identifier: GPL-2.0-only
#
# Builds parts of the kernel into user-space programs:
#
#   make OUT=DIR DIR/codec_test
#
# test_*.py drive this. Everything is written under OUT.

ifndef OUT
$(error set OUT to a build directory)
endif

SRC ?= ../../pkgs/kernel-0sim/src
CC := clang

CODEC := $(SRC)/crypto/stride_codec.c
RECORD := $(SRC)/mm/zbit/record_codec.c $(SRC)/mm/zbit/avx2.S
ZTIER := $(SRC)/mm/ztier.c
GROUP := $(SRC)/arch/x86/kvm/vtime/group.c
MODEL := $(SRC)/arch/x86/kvm/vtime/model.c
HEADERS := $(wildcard *.h shim/*) $(SRC)/crypto/stride_codec.h \
	$(SRC)/mm/zbit/record_codec.h $(SRC)/mm/zbit/avx2.h \
	$(SRC)/arch/x86/include/asm/kvm_vtime_group.h

# shim/ has the declarations, so the kernel's headers need only exist.
# The C library has its own use for linux/errno.h.
NAMED := $(shell sed -n 's/^.include <\(linux.*\)>/\1/p' $(CODEC) $(RECORD) $(ZTIER) \
	$(GROUP) $(MODEL) $(HEADERS))
STAND_INS := $(addprefix $(OUT)/include/,$(filter-out linux/errno.h,$(sort $(NAMED))) asm/barrier.h)

CFLAGS := -std=gnu11 -g -O2 -fno-strict-aliasing -Wall -Werror -Wno-pointer-sign \
	-include shim/kernel.h -I$(OUT)/include -I$(SRC)/crypto -I$(SRC)/mm -I$(SRC)/mm/zbit
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all

$(OUT)/codec_test: codec_test.c codec_check.c pages.c $(CODEC) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) $(SANITIZE) -o $@ $(filter %.c,$^) -llz4

# Tracing every comparison would slow the scans tenfold, for no more coverage.
$(OUT)/fuzz_%: fuzz_%.c codec_check.c $(CODEC) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) $(SANITIZE) -fsanitize=fuzzer -fno-sanitize-coverage=trace-cmp \
		-o $@ $(filter %.c,$^) -llz4

$(OUT)/record_test: record_test.c record_check.c $(RECORD) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) $(SANITIZE) -o $@ $(filter %.c %.S,$^) -llz4

$(OUT)/fuzz_record_%: fuzz_record_%.c record_check.c $(RECORD) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) $(SANITIZE) -fsanitize=fuzzer -fno-sanitize-coverage=trace-cmp \
		-o $@ $(filter %.c %.S,$^) -llz4

$(OUT)/ztier_test: ztier_test.c $(ZTIER) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) $(SANITIZE) -o $@ $<

$(OUT)/group_test: group_test.c $(GROUP) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) $(SANITIZE) -I$(dir $(GROUP)) -I$(SRC)/arch/x86/include -o $@ $<

# It takes the real UAPI header, and stand-ins only for what that leaves.
$(OUT)/model_test: model_test.c $(MODEL) $(HEADERS) $(STAND_INS)
	$(CC) -I$(SRC)/include/uapi -std=gnu11 -g -Wall -Werror -include shim/kernel.h $(SANITIZE) \
		-I$(dir $(MODEL)) -idirafter $(OUT)/include -o $@ $<

$(OUT)/measure: measure.c $(CODEC) $(HEADERS) $(STAND_INS)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -llz4

$(STAND_INS):
	@mkdir -p $(@D) && touch $@
