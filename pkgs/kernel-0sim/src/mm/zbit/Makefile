# SPDX-License-Identifier: GPL-2.0-only

obj-y := core.o drop.o evict.o fold.o
