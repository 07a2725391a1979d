/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/* See Documentation/admin-guide/mm/zbit.rst. */
#ifndef _UAPI_LINUX_ZBIT_H
#define _UAPI_LINUX_ZBIT_H

#include <linux/ioctl.h>
#include <linux/types.h>

/*
 * prctl(PR_SET_ZBIT, window_bytes, 0, 0, 0). The number spells "ZBIT", to stay
 * clear of those that are assigned in sequence.
 */
#define PR_SET_ZBIT		0x5a424954
/* prctl(PR_OPEN_ZBIT, pidfd, 0, 0, 0) returns a file for that process's zbit memory. */
#define PR_OPEN_ZBIT		0x5a424955

#define ZBIT_MIN_WINDOW		(16UL << 20)

/**
 * struct zbit_piece - the contents of a 2 MiB extent
 * @recorded:	a bit for each page that is in the record
 * @plain:	a bit for each page that follows the record. The rest are zero.
 * @record_len:	the length of the record, which is 0 just if no page is in it
 * @pad:	must be zero
 * @data:	the record, and then the plain pages in order
 */
struct zbit_piece {
	__u64 recorded[8];
	__u64 plain[8];
	__u32 record_len;
	__u32 pad;
	__u8 data[];
};

#define ZBIT_MAX_PIECE		(sizeof(struct zbit_piece) + (32 << 10) + (2 << 20))

/**
 * struct zbit_transfer - the argument of each ioctl
 * @addr: the first extent
 * @end:  the address after the last extent
 * @buf:  a &struct zbit_piece
 * @len:  its length
 */
struct zbit_transfer {
	__u64 addr;
	__u64 end;
	__u64 buf;
	__u64 len;
};

#define ZBIT_IO			'Z'

/* Writes the first extent of the range that is not empty, and sets @addr and @len, or @len to 0. */
#define ZBIT_EXPORT		_IOWR(ZBIT_IO, 0x70, struct zbit_transfer)
/* From now on, the range's extents are each asked for when they are first needed. */
#define ZBIT_ATTACH		_IOW(ZBIT_IO, 0x71, struct zbit_transfer)
/* Waits until one is needed, and sets @addr. Fails with ESRCH once the process has ended. */
#define ZBIT_AWAIT		_IOWR(ZBIT_IO, 0x72, struct zbit_transfer)
/* Gives the piece for @addr. */
#define ZBIT_SUPPLY		_IOW(ZBIT_IO, 0x73, struct zbit_transfer)

#endif /* _UAPI_LINUX_ZBIT_H */
