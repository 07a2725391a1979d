/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
#ifndef _UAPI_LINUX_ZBIT_H
#define _UAPI_LINUX_ZBIT_H

/*
 * prctl(PR_SET_ZBIT, window_bytes, 0, 0, 0). The number spells "ZBIT", to stay
 * clear of those that are assigned in sequence.
 */
#define PR_SET_ZBIT		0x5a424954

#define ZBIT_MIN_WINDOW		(16UL << 20)

#endif /* _UAPI_LINUX_ZBIT_H */
