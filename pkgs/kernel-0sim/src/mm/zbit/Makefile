# SPDX-License-Identifier: GPL-2.0-only

obj-$(CONFIG_ZBIT) += zbit.o
zbit-y := avx2.o core.o drop.o evict.o export.o file.o fold.o import.o \
	  promote.o record.o record_codec.o restore.o scan.o sieve.o spare.o
