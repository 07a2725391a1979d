# SPDX-License-Identifier: GPL-2.0-only

obj-$(CONFIG_ZBIT) += zbit.o
zbit-y := core.o drop.o evict.o fold.o promote.o sieve.o spare.o
